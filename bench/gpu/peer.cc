#include "bench/gpu/peer.h"

#include "tensor/storage.h"

namespace matlane::kernels::cuda {

PeerOperands::PeerOperands(Card& card, std::span<const Work> works) : card_(card), works_(works) {
  for (const Work& work : works) outputs_.push_back(card.Allocate(work.outputs[0].size()));
}

std::byte* PeerOperands::Translate(const InputRef& ref, size_t index) const {
  const bool is_output = ref.value.role == ValueId::Role::kOutput;
  return (is_output ? outputs_[index] : DeviceAddress(works_[index].value(ref.value))) + ref.offset;
}

void PeerOperands::ClearOutputs() const {
  for (size_t i = 0; i < works_.size(); ++i) {
    MUST_CALL(cudaMemsetAsync, outputs_[i], 0, works_[i].outputs[0].size(), card_.stream());
  }
}

void PeerOperands::DownloadOutputs() const {
  for (size_t i = 0; i < works_.size(); ++i) {
    card_.CopyToHost(outputs_[i], works_[i].outputs[0].as<std::byte>());
  }
}

std::vector<Peer> CopyPeer(const PeerOperands& operands) {
  const Work& work = operands.works()[0];
  int64_t moved = work.outputs[0].size();
  for (const Buffer& input : work.inputs) moved += input.size();
  Card& card = operands.card();
  const int64_t bytes = moved / 2;
  const Enqueue copy = [&card, bytes, from = card.Allocate(bytes), to = card.Allocate(bytes)] {
    return card.EnqueueCopy(from, to, bytes);
  };
  return {{"a copy of as many bytes", copy, /*same_result=*/false}};
}

}  // namespace matlane::kernels::cuda
