#include "tensor/io/tensor_file.h"

#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "tensor/io/formats.h"
#include "tensor/status.h"

namespace matlane::io {
namespace {

namespace fs = std::filesystem;

enum class Format { kNpy, kMatrixMarket, kSafetensors };

absl::StatusOr<Format> FormatOf(const std::string& path) {
  const std::string extension = absl::AsciiStrToLower(fs::path(path).extension().string());
  if (extension == ".npy") return Format::kNpy;
  if (extension == ".mtx") return Format::kMatrixMarket;
  if (extension == ".safetensors") return Format::kSafetensors;
  return Invalid("the name must end in .npy, .mtx or .safetensors");
}

bool IsFolder(const fs::path& path) {
  std::error_code ignored;
  return fs::is_directory(path, ignored);
}

absl::StatusOr<Tensor> Read(std::string path) {
  std::string key;
  constexpr absl::string_view kBeforeKey = ".safetensors/";
  if (const size_t at = path.rfind(kBeforeKey.data()); at != std::string::npos) {
    if (const std::string file = path.substr(0, at + kBeforeKey.size() - 1); !IsFolder(file)) {
      key = path.substr(file.size() + 1);
      path = file;
    }
  }
  ASSIGN_OR_RETURN(const Format format, FormatOf(path));
  if (IsFolder(path)) return Invalid("this is a folder");
  std::ifstream file(path, std::ios::binary);
  if (!file) return absl::NotFoundError(std::strerror(errno));
  std::ostringstream contents;
  contents << file.rdbuf();
  const std::string bytes = std::move(contents).str();
  if (format == Format::kNpy) return ParseNpy(bytes);
  return format == Format::kMatrixMarket ? ParseMatrixMarket(bytes) : ParseSafetensors(bytes, key);
}

absl::Status WriteDraft(const std::string& path, const std::string& draft, const Tensor& tensor) {
  ASSIGN_OR_RETURN(const Format format, FormatOf(path));
  ASSIGN_OR_RETURN(const std::string bytes, format == Format::kNpy ? EncodeNpy(tensor)
                                            : format == Format::kMatrixMarket
                                                ? EncodeMatrixMarket(tensor)
                                                : EncodeSafetensors(tensor));
  std::ofstream file(draft, std::ios::binary);
  file << bytes;
  file.close();
  return file ? absl::OkStatus() : absl::UnknownError(std::strerror(errno));
}

}  // namespace

absl::StatusOr<Tensor> ReadTensor(const std::string& path) { return WithContext(path, Read(path)); }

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
