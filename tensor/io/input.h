#ifndef MATLANE_TENSOR_IO_INPUT_H_
#define MATLANE_TENSOR_IO_INPUT_H_

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <utility>

#include "absl/status/statusor.h"

namespace matlane::io {

// The bytes that a parser reads: a file, a member of an archive or memory. They are copied straight
// to where they are wanted and never mapped, so a file that changes meanwhile cannot cause a crash.
class Input {
 public:
  // Fills `into` with the bytes from `offset` on, which lie within the size.
  using Reader = std::function<absl::Status(int64_t offset, std::span<char> into)>;

  Input(int64_t size, Reader reader) : size_(size), reader_(std::move(reader)) {}
  // Takes over the bytes.
  Input(std::string bytes);

  // A regular file or, if it is allowed, all that a named pipe gives.
  static absl::StatusOr<Input> Open(const std::string& path, bool allow_pipe = false);

  int64_t size() const { return size_; }

  // These refuse a range past the end before they allocate anything.
  absl::Status Read(int64_t offset, std::span<char> into) const;
  absl::StatusOr<std::string> Text(int64_t offset, int64_t length) const;

 private:
  absl::Status CheckRange(int64_t offset, int64_t length) const;

  int64_t size_;
  Reader reader_;
};

}  // namespace matlane::io

#endif  // MATLANE_TENSOR_IO_INPUT_H_
