#ifndef MATLANE_KERNELS_CUDA_PLAN_BATCH_MEMORY_H_
#define MATLANE_KERNELS_CUDA_PLAN_BATCH_MEMORY_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <string_view>
#include <tuple>
#include <unordered_map>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "kernels/cuda/runtime/staging_ring.h"
#include "kernels/work.h"

namespace matlane::kernels::cuda {

// Lays out all that a batch needs in one block of device memory:
//
//   | outputs | scratch | inputs | constants | tables | temporaries |
//    download            <------- upload ------------>
//
// Tables hold device addresses, yet the block's size depends on the tables. So a batch is planned
// twice: first against made-up addresses, which gives size(), and again after Place. Both passes
// must ask for the same things.
//
// A buffer's twin starts at a multiple of kAlignment wherever the buffer lies on the host, so the
// choice of kernel, and with it a result's bits, does not depend on the host's allocator.
class BatchMemory {
 public:
  static constexpr int64_t kAlignment = 256;

  // What a derived array is, what it was made from, and with which parameters.
  using Key = std::tuple<std::string_view, const void*, int64_t, int64_t, int64_t>;

  // Inputs that works share are stored once, and first, so that the rest lie at regular strides.
  explicit BatchMemory(std::span<Work* const> batch);

  int64_t size() const { return TemporariesOffset() + temporary_peak_; }
  void Place(std::byte* block);

  // The twin of a pointer into one of the work's buffers, or else null.
  void* Translate(const Work& work, const void* host) const;

  // Uploads memory that outlives this object, once however often it is named.
  template <typename T>
  const T* Constant(std::span<const T> host) {
    return static_cast<const T*>(AddConstant(std::as_bytes(host)));
  }

  // Keeps what `make` returns for the batch's life, and calls it once for each key.
  const Buffer& Derived(const Key& key, absl::FunctionRef<Buffer()> make);

  // Uploads a copy of `table`.
  template <typename T>
  const T* Table(const std::vector<T>& table) {
    return static_cast<const T*>(AddTable(std::as_bytes(std::span(table))));
  }

  // Uninitialised, and handed out again after RecycleTemporaries.
  void* Temporary(int64_t bytes);
  void RecycleTemporaries() { temporary_bytes_ = 0; }

  std::vector<Extent> Uploads();
  const std::vector<Extent>& Downloads() const { return downloads_; }

 private:
  // Reserves a twin at the end of the first four sections.
  Extent Append(std::span<const std::byte> host);
  const void* AddConstant(std::span<const std::byte> host);
  const void* AddTable(std::span<const std::byte> table);
  int64_t TemporariesOffset() const;
  void* Address(int64_t offset) const { return reinterpret_cast<void*>(base_ + offset); }

  uintptr_t base_ = kAlignment;
  // Each work's twins, by host address.
  std::unordered_map<const Work*, std::vector<Extent>> twins_;
  std::vector<Extent> downloads_;
  std::vector<Extent> uploads_;
  // The offsets of the inputs and constants, by host address and size.
  std::map<std::pair<const std::byte*, int64_t>, int64_t> uploaded_;
  std::map<Key, Buffer> derived_;
  int64_t end_ = 0;
  std::vector<std::byte> tables_;
  // Where the temporaries start, once the first pass has shown.
  int64_t temporaries_ = 0;
  int64_t temporary_bytes_ = 0;
  int64_t temporary_peak_ = 0;
};

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_PLAN_BATCH_MEMORY_H_
