#include "tensor/io/tensor_file.h"

#include <deque>
#include <filesystem>
#include <functional>

#include "absl/strings/match.h"
#include "base/status.h"
#include "tensor/io/compression.h"
#include "tensor/io/formats.h"
#include "tensor/io/output_file.h"

namespace matlane::io {
namespace {

namespace fs = std::filesystem;

enum class Format { kNpy, kNpz, kMatrixMarket, kSafetensors, kShardIndex, kTar, kEdgeList };

using Encoder = absl::StatusOr<std::string> (*)(const Tensor&);

absl::StatusOr<std::string> EncodeGzipMatrixMarket(const Tensor& tensor) {
  ASSIGN_OR_RETURN(const std::string text, EncodeMatrixMarket(tensor));
  return Gzip(text);
}

absl::StatusOr<std::string> EncodeNpyOrSafetensors(const Tensor& tensor) {
  const bool fits_npy = tensor.dense() != nullptr && tensor.dtype() != DType::kBFloat16;
  return fits_npy ? EncodeNpy(tensor) : EncodeSafetensors(tensor);
}

struct Extension {
  absl::string_view text;
  Format format;
  // Null if it is only read.
  Encoder encode = nullptr;
};

// The first that matches counts.
constexpr Extension kExtensions[] = {{".npy", Format::kNpy, EncodeNpy},
                                     {".npz", Format::kNpz, EncodeNpz},
                                     {".mtx", Format::kMatrixMarket, EncodeMatrixMarket},
                                     {".mtx.gz", Format::kMatrixMarket, EncodeGzipMatrixMarket},
                                     {".safetensors", Format::kSafetensors, EncodeSafetensors},
                                     {".safetensors.index.json", Format::kShardIndex},
                                     {".tar.gz", Format::kTar},
                                     {".tgz", Format::kTar},
                                     {".tar", Format::kTar},
                                     {".txt", Format::kEdgeList},
                                     {".tsv", Format::kEdgeList},
                                     {".csv", Format::kEdgeList},
                                     {".edges", Format::kEdgeList},
                                     {".edgelist", Format::kEdgeList},
                                     {".txt.gz", Format::kEdgeList},
                                     {".tsv.gz", Format::kEdgeList},
                                     {".csv.gz", Format::kEdgeList},
                                     {".edges.gz", Format::kEdgeList},
                                     {".edgelist.gz", Format::kEdgeList},
                                     {".gz", Format::kEdgeList}};

// Null if it has none of ours.
const Extension* ExtensionOf(const std::string& path) {
  const std::string name = fs::path(path).filename();
  for (const Extension& extension : kExtensions) {
    if (name.size() > extension.text.size() && absl::EndsWithIgnoreCase(name, extension.text)) {
      return &extension;
    }
  }
  return nullptr;
}

// A file of a format that has no keys.
class OneTensor : public Archive {
 public:
  using Parse = std::function<absl::StatusOr<Tensor>(const Reserve&)>;

  explicit OneTensor(Parse parse) : parse_(std::move(parse)) { SetOneTensor(); }

  absl::StatusOr<Description> Describe(const std::string& /*key*/,
                                       const Reserve& /*reserve*/) override {
    return Invalid("the file has no keys");
  }

 private:
  absl::StatusOr<Tensor> ReadKey(const std::string& /*key*/, const Reserve& reserve) override {
    return parse_(reserve);
  }

  Parse parse_;
};

absl::StatusOr<std::unique_ptr<Archive>> OpenArchive(const std::string& path, Format format,
                                                     const Reserve& reserve,
                                                     const ReadOptions& options) {
  ASSIGN_OR_RETURN(const Input input, Input::Open(path, options.allow_pipe));
  switch (format) {
    case Format::kNpy:
      return std::make_unique<OneTensor>(
          [input](const Reserve& r) -> absl::StatusOr<Tensor> { return ParseNpy(input, r); });
    case Format::kMatrixMarket:
      return std::make_unique<OneTensor>(
          [input](const Reserve& r) { return ParseMatrixMarket(TextOf(input), r); });
    case Format::kEdgeList:
      return std::make_unique<OneTensor>([input, options](const Reserve& r) {
        return ParseEdgeList(input, options.edge_list, r);
      });
    case Format::kNpz:
      return OpenNpz(input, reserve);
    case Format::kSafetensors:
      return OpenSafetensors(input, reserve);
    case Format::kShardIndex:
      return OpenShardIndex(input, fs::path(path).parent_path(), reserve);
    case Format::kTar:
      break;
  }
  return OpenTar(input, reserve);
}

// The file itself, or the index of its shards if only that exists.
std::string OrItsIndex(const std::string& file) {
  std::error_code ignored;
  const std::string index = file + ".index.json";
  return !fs::exists(file, ignored) && IsTensorFile(index) && fs::exists(index, ignored) ? index
                                                                                         : file;
}

struct Output {
  Destination destination;
  Encoder encode;
};

absl::StatusOr<Output> OutputFor(const std::string& path, const std::string& format) {
  ASSIGN_OR_RETURN(const Destination destination, Destination::Of(path));
  const Extension* extension = ExtensionOf(format.empty() ? path : "name." + format);
  if (extension != nullptr && extension->encode != nullptr) {
    return Output{destination, extension->encode};
  }
  if (!format.empty()) {
    return Invalid("the format is ", Quoted(format),
                   ", but must be npy, npz, mtx, mtx.gz or safetensors");
  }
  if (extension == nullptr && destination.is_stream) {
    return Output{destination, EncodeNpyOrSafetensors};
  }
  return Invalid("the name must end in .npy, .npz, .mtx, .mtx.gz or .safetensors");
}

}  // namespace

absl::StatusOr<TensorFile> TensorFile::Open(const std::string& path, const Reserve& reserve,
                                            const ReadOptions& options) {
  const Extension* extension = ExtensionOf(path);
  if (extension == nullptr) {
    return Invalid(path,
                   ": the name must end in .npy, .npz, .mtx, .mtx.gz, .safetensors, "
                   ".safetensors.index.json or .tar.gz, or for an edge list in .txt, .tsv, .csv "
                   "or .gz");
  }
  ASSIGN_OR_RETURN(auto archive,
                   WithContext(path, OpenArchive(path, extension->format, reserve, options)));
  std::string name = fs::path(path).filename();
  name.resize(name.size() - extension->text.size());
  return TensorFile(path, std::move(name), std::move(archive));
}

absl::StatusOr<Tensor> TensorFile::Read(const std::string& key, const Reserve& reserve) {
  return WithContext(path_, archive_->Read(key, reserve));
}

absl::StatusOr<Description> TensorFile::Describe(const std::string& key, const Reserve& reserve) {
  return WithContext(path_, archive_->Describe(key, reserve));
}

std::pair<std::string, std::string> FileAndKey(const std::string& path) {
  for (size_t at = path.find('/'); at != std::string::npos; at = path.find('/', at + 1)) {
    const std::string file = path.substr(0, at);
    std::error_code ignored;
    if (MayBeTensorFile(file) && !fs::is_directory(file, ignored)) {
      return {OrItsIndex(file), path.substr(at + 1)};
    }
  }
  return {OrItsIndex(path), ""};
}

absl::StatusOr<Tensor> ReadTensor(const std::string& path, const Reserve& reserve,
                                  const ReadOptions& options) {
  const auto [file_path, key] = FileAndKey(path);
  ASSIGN_OR_RETURN(TensorFile file, TensorFile::Open(file_path, reserve, options));
  return file.Read(key, reserve);
}

bool IsTensorFile(const std::string& path) {
  const Extension* extension = ExtensionOf(path);
  return extension != nullptr && extension->format != Format::kTar &&
         extension->format != Format::kEdgeList;
}

bool MayBeTensorFile(const std::string& path) { return ExtensionOf(path) != nullptr; }

absl::Status CheckWritable(const std::string& path, const std::string& format) {
  return WithContext(path, OutputFor(path, format).status());
}

absl::Status WriteTensors(std::span<const std::string> paths, std::span<const Tensor> tensors,
                          const std::string& format) {
  std::deque<OutputFile> files;
  const auto prepare = [&](const std::string& path, const Tensor& tensor) {
    ASSIGN_OR_RETURN(const Output output, OutputFor(path, format));
    if (!tensor.local()) return Invalid("the tensor is on a server or in a program; get it first");
    ASSIGN_OR_RETURN(std::string bytes, output.encode(tensor));
    return files.emplace_back(output.destination).Prepare(std::move(bytes));
  };
  for (size_t i = 0; i < paths.size(); ++i) {
    RETURN_IF_ERROR(WithContext(paths[i], prepare(paths[i], tensors[i])));
  }
  for (size_t i = 0; i < paths.size(); ++i) {
    RETURN_IF_ERROR(WithContext(paths[i], files[i].Commit()));
  }
  return absl::OkStatus();
}

}  // namespace matlane::io
