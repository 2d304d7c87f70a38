#include "proto/lane.h"

#include <algorithm>
#include <cassert>
#include <filesystem>
#include <fstream>
#include <utility>

#include "base/status.h"
#include "tensor/sizes.h"

namespace matlane {

std::string LaneHost() {
  std::string boot_id;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot_id;
  std::error_code error;
  const std::string network = std::filesystem::read_symlink("/proc/thread-self/ns/net", error);
  return boot_id.empty() || error ? "" : boot_id + " " + network;
}

absl::StatusOr<Buffer> SharedArray(const Buffer& memory, int64_t offset, int64_t size) {
  if (offset <= 0 || offset % kSharedAlignment != 0) {
    return Invalid("offset is ", offset, ", but must be a multiple of ", kSharedAlignment,
                   " above 0");
  }
  if (size < 0 || size > memory.size() - offset) {
    return Invalid("its ", size, " bytes at offset ", offset, " are not within the ", memory.size(),
                   " that are shared");
  }
  return Buffer(memory.owner(), memory.data() + offset, size);
}

int64_t SharedWriter::RoomFor(int64_t bytes) {
  return SatAdd(bytes, kSharedAlignment - 1) / kSharedAlignment * kSharedAlignment;
}

Buffer SharedWriter::Take(int64_t bytes) {
  assert(bytes <= memory_.size() - used_);
  return {memory_.owner(), memory_.data() + std::exchange(used_, used_ + RoomFor(bytes)), bytes};
}

std::optional<int64_t> SharedWriter::Place(const Buffer& array) {
  if (array.size() == 0) return std::nullopt;
  const auto offset = static_cast<int64_t>(reinterpret_cast<uintptr_t>(array.data()) -
                                           reinterpret_cast<uintptr_t>(memory_.data()));
  if (offset > 0 && offset < used_) return offset;
  if (array.size() > memory_.size() - used_) return std::nullopt;
  const Buffer place = Take(array.size());
  std::copy_n(array.data(), array.size(), place.data());
  return place.data() - memory_.data();
}

}  // namespace matlane
