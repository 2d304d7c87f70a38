#include "tensor/io/tensor_file.h"

#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/match.h"
#include "tensor/io/compression.h"
#include "tensor/io/formats.h"
#include "tensor/status.h"

namespace matlane::io {
namespace {

namespace fs = std::filesystem;

// A format holds either one tensor, and has `parse`, or named arrays, and has `open`.
struct Format {
  absl::string_view extension;
  absl::StatusOr<std::string> (*encode)(const Tensor&);
  absl::StatusOr<Tensor> (*parse)(const Input&) = nullptr;
  absl::StatusOr<std::unique_ptr<Archive>> (*open)(const Input&) = nullptr;
};

absl::StatusOr<std::string> EncodeGzipMatrixMarket(const Tensor& tensor) {
  ASSIGN_OR_RETURN(const std::string text, EncodeMatrixMarket(tensor));
  return Gzip(text);
}

constexpr Format kFormats[] = {
    {".npy", EncodeNpy, [](const Input& in) -> absl::StatusOr<Tensor> { return ParseNpy(in); }},
    {".npz", EncodeNpz, nullptr, OpenNpz},
    {".mtx", EncodeMatrixMarket, ParseMatrixMarket},
    {".mtx.gz", EncodeGzipMatrixMarket, ParseMatrixMarket},
    {".safetensors", EncodeSafetensors, nullptr, OpenSafetensors}};

absl::StatusOr<Format> FormatOf(const std::string& path) {
  const std::string name = fs::path(path).filename().string();
  for (const Format& format : kFormats) {
    if (name.size() > format.extension.size() && absl::EndsWithIgnoreCase(name, format.extension)) {
      return format;
    }
  }
  return Invalid("the name must end in .npy, .npz, .mtx, .mtx.gz or .safetensors");
}

bool IsFolder(const fs::path& path) {
  std::error_code ignored;
  return fs::is_directory(path, ignored);
}

// Splits FILE/KEY. The key may hold slashes, and is empty if the path is a file's.
std::pair<std::string, std::string> FileAndKey(const std::string& path) {
  for (size_t at = path.find('/'); at != std::string::npos; at = path.find('/', at + 1)) {
    const std::string file = path.substr(0, at);
    const auto format = FormatOf(file);
    if (format.ok() && format->open != nullptr && !IsFolder(file))
      return {file, path.substr(at + 1)};
  }
  return {path, ""};
}

absl::StatusOr<Tensor> ReadOne(const std::string& path) {
  const auto [file, key] = FileAndKey(path);
  ASSIGN_OR_RETURN(const Format format, FormatOf(file));
  ASSIGN_OR_RETURN(const Input input, Input::Open(file));
  if (format.parse != nullptr) return format.parse(input);
  ASSIGN_OR_RETURN(const auto archive, format.open(input));
  return archive->Pick(key);
}

absl::StatusOr<std::map<std::string, Tensor>> ReadAll(const std::string& path) {
  ASSIGN_OR_RETURN(const Format format, FormatOf(path));
  ASSIGN_OR_RETURN(const Input input, Input::Open(path));
  std::string name = fs::path(path).filename().string();
  name.resize(name.size() - format.extension.size());
  if (format.parse != nullptr) {
    ASSIGN_OR_RETURN(const Tensor tensor, format.parse(input));
    return std::map<std::string, Tensor>{{name, tensor}};
  }
  ASSIGN_OR_RETURN(const auto archive, format.open(input));
  return archive->All(name);
}

absl::Status WriteDraft(const std::string& path, const std::string& draft, const Tensor& tensor) {
  ASSIGN_OR_RETURN(const Format format, FormatOf(path));
  if (!tensor.local()) return Invalid("the tensor is on a server or in a program; get it first");
  ASSIGN_OR_RETURN(const std::string bytes, format.encode(tensor));
  std::ofstream file(draft, std::ios::binary);
  file << bytes;
  file.close();
  return file ? absl::OkStatus() : absl::UnknownError(std::strerror(errno));
}

}  // namespace

absl::StatusOr<Tensor> ReadTensor(const std::string& path) {
  return WithContext(path, ReadOne(path));
}

bool IsTensorFile(const std::string& path) { return FormatOf(path).ok(); }

absl::StatusOr<std::map<std::string, Tensor>> ReadNamedTensors(const std::string& path) {
  return WithContext(path, ReadAll(path));
}

absl::Status CheckWritable(const std::string& path) {
  RETURN_IF_ERROR(WithContext(path, FormatOf(path).status()));
  if (IsFolder(path)) return Invalid(path, ": this is a folder");
  const fs::path folder = fs::path(path).parent_path();
  if (folder.empty() || IsFolder(folder)) return absl::OkStatus();
  return absl::NotFoundError(absl::StrCat(path, ": there is no folder ", folder.string()));
}

absl::Status WriteTensors(std::span<const std::string> paths, std::span<const Tensor> tensors) {
  std::vector<std::string> drafts;
  const absl::Cleanup remove_drafts = [&] {
    for (const std::string& draft : drafts) std::remove(draft.c_str());
  };
  for (size_t i = 0; i < paths.size(); ++i) {
    drafts.push_back(absl::StrCat(paths[i], ".", getpid(), ".", i, ".part"));
    RETURN_IF_ERROR(WithContext(paths[i], WriteDraft(paths[i], drafts[i], tensors[i])));
  }
  for (size_t i = 0; i < paths.size(); ++i) {
    if (std::rename(drafts[i].c_str(), paths[i].c_str()) != 0) {
      return absl::UnknownError(absl::StrCat(paths[i], ": ", std::strerror(errno)));
    }
  }
  return absl::OkStatus();
}

}  // namespace matlane::io
