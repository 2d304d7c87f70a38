#include "kernels/cuda/runtime/staging_ring.h"

#include <algorithm>
#include <cstring>

#include "kernels/cuda/runtime/errors.h"
#include "kernels/gpu_backend.h"
#include "tensor/sizes.h"

namespace matlane::kernels::cuda {
namespace {

// The stretch that some extents span, cut into chunks.
class Chunks {
 public:
  Chunks(std::span<const Extent> extents, int64_t chunk_bytes)
      : extents_(extents),
        chunk_bytes_(chunk_bytes),
        begin_(extents.empty() ? 0 : extents.front().offset),
        end_(extents.empty() ? 0 : extents.back().offset + extents.back().size) {}

  int64_t count() const { return CeilDiv(end_ - begin_, chunk_bytes_); }
  int64_t Offset(int64_t chunk) const { return begin_ + chunk * chunk_bytes_; }
  int64_t Size(int64_t chunk) const { return std::min(chunk_bytes_, end_ - Offset(chunk)); }

  // Copies the extents' parts in a chunk into `staged`, or out of it.
  void Move(int64_t chunk, void* staged, bool pack) const {
    const int64_t begin = Offset(chunk);
    const int64_t end = begin + Size(chunk);
    auto extent = std::partition_point(extents_.begin(), extents_.end(),
                                       [&](const Extent& e) { return e.offset + e.size <= begin; });
    for (; extent != extents_.end() && extent->offset < end; ++extent) {
      const int64_t from = std::max(begin, extent->offset);
      const int64_t size = std::min(end, extent->offset + extent->size) - from;
      std::byte* host = extent->host + (from - extent->offset);
      std::byte* pinned = static_cast<std::byte*>(staged) + (from - begin);
      std::memcpy(pack ? pinned : host, pack ? host : pinned, size);
    }
  }

 private:
  std::span<const Extent> extents_;
  int64_t chunk_bytes_;
  int64_t begin_;
  int64_t end_;
};

}  // namespace

StagingRing::~StagingRing() {
  if (turn_ > 0) Drain().IgnoreError();
}

absl::Status StagingRing::Init(cudaStream_t stream, int64_t buffer_bytes) {
  stream_ = stream;
  buffer_bytes_ = buffer_bytes;
  for (Slot& slot : slots_) {
    RETURN_IF_CUDA_ERROR(cudaHostAlloc, slot.buffer.out(), buffer_bytes, cudaHostAllocDefault);
    RETURN_IF_CUDA_ERROR(cudaEventCreateWithFlags, slot.copied.out(), cudaEventDisableTiming);
  }
  return absl::OkStatus();
}

bool StagingRing::TravelsInPlace(const Extent& extent) const {
  return extent.size >= kLeastPinnedBytes && pinned_ != nullptr &&
         pinned_->Covers(extent.host, extent.size);
}

absl::Status StagingRing::Upload(std::span<const Extent> extents, std::byte* block) {
  const ProfilerRange range("upload");
  size_t first_staged = 0;
  for (size_t i = 0; i < extents.size(); ++i) {
    if (!TravelsInPlace(extents[i])) continue;
    RETURN_IF_ERROR(UploadStaged(extents.subspan(first_staged, i - first_staged), block));
    first_staged = i + 1;
    RETURN_IF_CUDA_ERROR(cudaMemcpyAsync, block + extents[i].offset, extents[i].host,
                         extents[i].size, cudaMemcpyHostToDevice, stream_);
  }
  return UploadStaged(extents.subspan(first_staged), block);
}

absl::Status StagingRing::Download(std::span<const Extent> extents, const std::byte* block) {
  const ProfilerRange range("download");
  size_t first_staged = 0;
  for (size_t i = 0; i < extents.size(); ++i) {
    if (!TravelsInPlace(extents[i])) continue;
    RETURN_IF_ERROR(DownloadStaged(extents.subspan(first_staged, i - first_staged), block));
    first_staged = i + 1;
    RETURN_IF_CUDA_ERROR(cudaMemcpyAsync, extents[i].host, block + extents[i].offset,
                         extents[i].size, cudaMemcpyDeviceToHost, stream_);
  }
  return first_staged == extents.size() ? Drain()
                                        : DownloadStaged(extents.subspan(first_staged), block);
}

absl::Status StagingRing::UploadStaged(std::span<const Extent> extents, std::byte* block) {
  const Chunks chunks(extents, buffer_bytes_);
  for (int64_t chunk = 0; chunk < chunks.count(); ++chunk) {
    Slot& slot = SlotFor(turn_++);
    RETURN_IF_ERROR(health_.Await(slot.copied.get()));
    chunks.Move(chunk, slot.buffer.get(), /*pack=*/true);
    RETURN_IF_CUDA_ERROR(cudaMemcpyAsync, block + chunks.Offset(chunk), slot.buffer.get(),
                         chunks.Size(chunk), cudaMemcpyHostToDevice, stream_);
    RETURN_IF_CUDA_ERROR(cudaEventRecord, slot.copied.get(), stream_);
  }
  return absl::OkStatus();
}

absl::Status StagingRing::DownloadStaged(std::span<const Extent> extents, const std::byte* block) {
  const Chunks chunks(extents, buffer_bytes_);
  const int64_t first_turn = std::exchange(turn_, turn_ + chunks.count());
  for (int64_t unpacked = 0, requested = 0; unpacked < chunks.count(); ++unpacked) {
    // The stream's order keeps these copies behind any upload from the same buffer.
    for (; requested < std::min(chunks.count(), unpacked + std::ssize(slots_)); ++requested) {
      Slot& slot = SlotFor(first_turn + requested);
      RETURN_IF_CUDA_ERROR(cudaMemcpyAsync, slot.buffer.get(), block + chunks.Offset(requested),
                           chunks.Size(requested), cudaMemcpyDeviceToHost, stream_);
      RETURN_IF_CUDA_ERROR(cudaEventRecord, slot.copied.get(), stream_);
    }
    Slot& slot = SlotFor(first_turn + unpacked);
    RETURN_IF_ERROR(health_.Await(slot.copied.get()));
    chunks.Move(unpacked, slot.buffer.get(), /*pack=*/false);
  }
  return absl::OkStatus();
}

absl::Status StagingRing::Drain() {
  const Health::Deadline deadline(health_);
  RETURN_IF_CUDA_ERROR(cudaEventRecord, slots_[0].copied.get(), stream_);
  return health_.Await(slots_[0].copied.get());
}

absl::Status StagingRing::Examine(const absl::Status& error) {
  // A library reports a poisoned context as an error of its own. Waiting on the stream tells.
  const absl::Status fault = absl::IsUnavailable(error) ? error : Drain();
  if (!fault.ok()) health_.Fail(fault);
  RETURN_IF_ERROR(health_.Get());
  return error;
}

}  // namespace matlane::kernels::cuda
