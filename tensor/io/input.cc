#include "tensor/io/input.h"

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <memory>
#include <sstream>

#include "tensor/status.h"

namespace matlane::io {

Input::Input(std::string bytes) : size_(std::ssize(bytes)) {
  reader_ = [held = std::make_shared<std::string>(std::move(bytes))](int64_t offset,
                                                                     std::span<char> into) {
    std::copy_n(held->data() + offset, into.size(), into.data());
    return absl::OkStatus();
  };
}

absl::StatusOr<Input> Input::Open(const std::string& path) {
  std::error_code error;
  if (std::filesystem::is_directory(path, error)) return Invalid("this is a folder");
  auto file = std::make_shared<std::ifstream>(path, std::ios::binary);
  if (!*file) return absl::NotFoundError(std::strerror(errno));
  if (std::filesystem::is_fifo(path, error)) {
    std::ostringstream contents;
    contents << file->rdbuf();
    return Input(std::move(contents).str());
  }
  const int64_t size = file->seekg(0, std::ios::end).tellg();
  if (size < 0) return absl::UnknownError(std::strerror(errno));
  return Input(size, [file](int64_t offset, std::span<char> into) {
    if (file->seekg(offset).read(into.data(), std::ssize(into))) return absl::OkStatus();
    return absl::DataLossError(file->eof() ? "the file shrank while it was being read"
                                           : std::strerror(errno));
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

absl::StatusOr<DenseTensor> Input::Array(DType dtype, Shape shape, int64_t offset,
                                         int64_t length) const {
  RETURN_IF_ERROR(CheckRange(offset, length));
  ASSIGN_OR_RETURN(Buffer data, Buffer::Allocate(length));
  RETURN_IF_ERROR(Read(offset, data.as<char>()));
  return DenseTensor::Create(dtype, std::move(shape), std::move(data));
}

}  // namespace matlane::io
