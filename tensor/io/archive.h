#ifndef MATLANE_TENSOR_IO_ARCHIVE_H_
#define MATLANE_TENSOR_IO_ARCHIVE_H_

#include <map>
#include <optional>
#include <set>
#include <string>

#include "absl/status/statusor.h"
#include "matlane/tensor.h"

namespace matlane::io {

// An open file of named arrays. Each is read only when it is asked for.
class Archive {
 public:
  virtual ~Archive() = default;

  // The array at `key`. With an empty key, the file's one tensor.
  absl::StatusOr<Tensor> Pick(const std::string& key) const;

  // The file's one tensor as `name`, and unrelated arrays as "name/KEY".
  absl::StatusOr<std::map<std::string, Tensor>> All(const std::string& name) const;

 protected:
  // An error lists the keys, or names the one that is damaged.
  absl::StatusOr<DenseTensor> Array(const std::string& key) const;

  std::set<std::string> keys_;

 private:
  // `key` is one of keys_.
  virtual absl::StatusOr<DenseTensor> Read(const std::string& key) const = 0;

  // The tensor that the arrays are parts of. Absent if they are unrelated.
  virtual absl::StatusOr<std::optional<Tensor>> Assembled() const = 0;

  std::string Contents() const;
};

}  // namespace matlane::io

#endif  // MATLANE_TENSOR_IO_ARCHIVE_H_
