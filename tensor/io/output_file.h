#ifndef MATLANE_TENSOR_IO_OUTPUT_FILE_H_
#define MATLANE_TENSOR_IO_OUTPUT_FILE_H_

#include <optional>
#include <string>
#include <utility>

#include "absl/status/statusor.h"

namespace matlane::io {

// Where a path leads, through any symbolic links.
struct Destination {
  // An error if it is a folder, lies in none, or may not be written.
  static absl::StatusOr<Destination> Of(const std::string& path);

  std::string path;
  // A device, a pipe or a descriptor, which is written to rather than replaced.
  bool is_stream = false;
  // For /dev/stdout, /dev/fd/N and the like.
  std::optional<int> descriptor;
};

// New contents for a destination, which is untouched until Commit. A file is replaced in one step
// by a draft that has its owner, group, mode and access list, and is never more open than it. If
// this process cannot make such a draft, the file is overwritten instead.
class OutputFile {
 public:
  explicit OutputFile(Destination destination) : destination_(std::move(destination)) {}
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile() { RemoveDraft(); }

  absl::Status Prepare(std::string bytes);
  absl::Status Commit();

 private:
  void RemoveDraft();

  const Destination destination_;
  // Empty if there is none. Then `bytes_` waits for Commit.
  std::string draft_;
  std::string bytes_;
};

}  // namespace matlane::io

#endif  // MATLANE_TENSOR_IO_OUTPUT_FILE_H_
