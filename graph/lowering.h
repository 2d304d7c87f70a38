#ifndef MATLANE_GRAPH_LOWERING_H_
#define MATLANE_GRAPH_LOWERING_H_

#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "graph/kernel_names.h"
#include "matlane/tensor.h"
#include "tensor/sparse_convert.h"

namespace matlane::graph {

// Builds one call's Work, and keeps the account of its buffers.
class Lowering {
 public:
  Lowering(Work& work, Reserve reserve) : work_(work), reserve_(std::move(reserve)) {}

  // To be asked before allocating host memory.
  const Reserve& reserve() const { return reserve_; }

  // A tensor for steps to fill. The host must not read it: its elements do not exist yet.
  absl::StatusOr<DenseTensor> NewTensor(DType dtype, Shape shape);

  // The address for a step to use. Lists the buffer as an input unless steps fill it.
  void* Address(const Buffer& buffer);
  void* Address(const DenseTensor& tensor) { return Address(tensor.buffer()); }

  void Add(Step step) { work_.steps.push_back(std::move(step)); }

  // To be called before the host reads a dense operand or a sparse one's values, which may be on
  // the device alone. If earlier steps of this work are to fill the tensor, as in a program, zeros
  // stand in for it: lowering can go on, but the work must not run.
  absl::Status Read(const DenseTensor& tensor);
  int stand_ins() const { return stand_ins_; }

  // Lets later tensors reuse the memory of all that steps fill, except the `live` ones.
  void Recycle(std::span<const Tensor* const> live);

  // Has the tensor brought back to the host, if steps fill it. Use the one returned.
  absl::StatusOr<Tensor> AsOutput(const Tensor& tensor);

 private:
  absl::StatusOr<Buffer> NewScratch(int64_t bytes);

  Work& work_;
  Reserve reserve_;
  // Scratch buffers that no later step reads, smallest first.
  std::vector<Buffer> reusable_;
  int stand_ins_ = 0;
};

}  // namespace matlane::graph

#endif  // MATLANE_GRAPH_LOWERING_H_
