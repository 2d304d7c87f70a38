#include "tensor/io/input.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <memory>
#include <sstream>

#include "base/status.h"

namespace matlane::io {

Input::Input(std::string bytes) : size_(std::ssize(bytes)) {
  reader_ = [held = std::make_shared<std::string>(std::move(bytes))](int64_t offset,
                                                                     std::span<char> into) {
    std::copy_n(held->data() + offset, into.size(), into.data());
    return absl::OkStatus();
  };
}

absl::StatusOr<Input> Input::Open(const std::string& path, bool allow_pipe) {
  if (std::error_code ignored; allow_pipe && std::filesystem::is_fifo(path, ignored)) {
    const std::ifstream pipe(path, std::ios::binary);
    if (!pipe) return absl::NotFoundError(std::strerror(errno));
    std::ostringstream contents;
    contents << pipe.rdbuf();
    return Input(std::move(contents).str());
  }
  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  const int descriptor = open(path.c_str(), O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
  if (descriptor < 0) return absl::NotFoundError(std::strerror(errno));
  const std::shared_ptr<void> closer(nullptr, [descriptor](void*) { close(descriptor); });
  struct stat file = {};
  if (fstat(descriptor, &file) != 0) return absl::UnknownError(std::strerror(errno));
  if (S_ISDIR(file.st_mode)) return Invalid("this is a folder");
  if (!S_ISREG(file.st_mode)) return Invalid("this is not a regular file");
  return Input(file.st_size, [descriptor, closer](int64_t offset, std::span<char> into) {
    while (!into.empty()) {
      const ssize_t count = pread(descriptor, into.data(), into.size(), offset);
      if (count == 0) return absl::DataLossError("the file shrank while it was being read");
      if (count < 0 && errno == EINTR) continue;
      if (count < 0) return absl::DataLossError(std::strerror(errno));
      into = into.subspan(count);
      offset += count;
    }
    return absl::OkStatus();
  });
}

absl::Status Input::CheckRange(int64_t offset, int64_t length) const {
  if (offset >= 0 && length >= 0 && length <= size_ - offset) return absl::OkStatus();
  return Invalid("the file ends early, after ", size_, " bytes");
}

absl::Status Input::Read(int64_t offset, std::span<char> into) const {
  RETURN_IF_ERROR(CheckRange(offset, std::ssize(into)));
  return into.empty() ? absl::OkStatus() : reader_(offset, into);
}

absl::StatusOr<std::string> Input::Text(int64_t offset, int64_t length) const {
  RETURN_IF_ERROR(CheckRange(offset, length));
  std::string text(length, '\0');
  RETURN_IF_ERROR(Read(offset, text));
  return text;
}

}  // namespace matlane::io
