// Tensors in files. The extension picks the format; docs/files.md lists them.

#ifndef MATLANE_TENSOR_IO_TENSOR_FILE_H_
#define MATLANE_TENSOR_IO_TENSOR_FILE_H_

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "matlane/tensor.h"
#include "tensor/io/archive.h"
#include "tensor/io/edge_list_options.h"
#include "tensor/reserve.h"

namespace matlane::io {

struct ReadOptions {
  EdgeListOptions edge_list;
  // Waits for a named pipe and holds all that it gives, unreserved. Otherwise only regular files
  // are opened.
  bool allow_pipe = false;
};

// An open file of one tensor or several, for one thread at a time. Errors start with the path.
//
// Each call asks its Reserve before every allocation that grows with the file, and for 0 bytes
// during long work. The sum covers the result and what was needed on the way.
class TensorFile {
 public:
  // Reads only the table of contents.
  static absl::StatusOr<TensorFile> Open(const std::string& path, const Reserve& reserve = NoLimit,
                                         const ReadOptions& options = {});

  const std::string& path() const { return path_; }
  // Without folder and extension: "w" for dir/w.npy.
  const std::string& name() const { return name_; }

  // Archive says what these five do.
  const std::vector<std::string>& keys() const { return archive_->keys(); }
  std::optional<std::string> default_key() const { return archive_->default_key(); }
  const std::map<std::string, std::string>& shards() const { return archive_->shards(); }
  absl::StatusOr<Tensor> Read(const std::string& key, const Reserve& reserve = NoLimit);
  absl::StatusOr<Description> Describe(const std::string& key, const Reserve& reserve = NoLimit);

  // For what is built on a file's tensors. Its errors do not start with the path.
  Archive& archive() { return *archive_; }

 private:
  TensorFile(std::string path, std::string name, std::unique_ptr<Archive> archive)
      : path_(std::move(path)), name_(std::move(name)), archive_(std::move(archive)) {}

  std::string path_;
  std::string name_;
  std::unique_ptr<Archive> archive_;
};

// Splits FILE/KEY. The key may hold slashes, and is empty if the path is a file's. An absent
// NAME.safetensors stands for the index of its shards, if that is there.
std::pair<std::string, std::string> FileAndKey(const std::string& path);

// Reads FILE, or FILE/KEY from a file of several tensors.
absl::StatusOr<Tensor> ReadTensor(const std::string& path, const Reserve& reserve = NoLimit,
                                  const ReadOptions& options = {});

// Whether the name has an extension that only tensor files have, in any letter case.
bool IsTensorFile(const std::string& path);

// The same, or one that other files have too, such as .txt or .tar.gz.
bool MayBeTensorFile(const std::string& path);

// In the next two, a `format` such as "npy" overrides the paths' extensions. A device or a pipe
// with neither gets .npy if that holds the tensor, and .safetensors if not.

// What can be known before there is a tensor: that the format is known and the folder exists.
absl::Status CheckWritable(const std::string& path, const std::string& format = "");

// Writes each tensor, which must be local, to its path, as OutputFile does. Nothing is touched
// until all are ready.
absl::Status WriteTensors(std::span<const std::string> paths, std::span<const Tensor> tensors,
                          const std::string& format = "");

}  // namespace matlane::io

#endif  // MATLANE_TENSOR_IO_TENSOR_FILE_H_
