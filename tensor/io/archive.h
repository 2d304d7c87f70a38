#ifndef MATLANE_TENSOR_IO_ARCHIVE_H_
#define MATLANE_TENSOR_IO_ARCHIVE_H_

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "matlane/tensor.h"
#include "tensor/reserve.h"

namespace matlane::io {

// A tensor as its file declares it.
struct Description {
  Layout layout = Layout::kDense;
  // As stored, in NumPy's spelling where there is one. Safe to print.
  std::string dtype;
  Shape shape;
  // The dtype that it is read as. Absent if Matlane has none for it.
  std::optional<DType> read_as;
};

// An open file of named tensors. Each is read only when it is asked for, and fails by itself. For
// one thread at a time.
class Archive {
 public:
  virtual ~Archive() = default;

  // In the order that is quickest to read. The empty key alone if the file is one tensor.
  const std::vector<std::string>& keys() const { return keys_; }

  // What the empty key stands for: the file's only tensor, or its main one.
  std::optional<std::string> default_key() const;

  // For the index of a sharded checkpoint, the path of each key's shard.
  const std::map<std::string, std::string>& shards() const { return shards_; }

  // An error lists the keys, or names the one that is damaged. It is UNIMPLEMENTED if the tensor
  // is sound, but no dtype of Matlane's holds it.
  absl::StatusOr<Tensor> Read(const std::string& key, const Reserve& reserve);

  // Reads none of the elements. `key` is one of keys(), in a file that is not one tensor.
  virtual absl::StatusOr<Description> Describe(const std::string& key, const Reserve& reserve) = 0;

 protected:
  // False if the key is there already.
  bool AddKey(const std::string& key);
  bool Has(const std::string& key) const { return readable_.contains(key); }

  // Says that the arrays added so far are the parts of one tensor, which has the empty key. They
  // can still be read by their own.
  void SetOneTensor();

  // Reads one of those parts.
  absl::StatusOr<DenseTensor> ReadPart(const std::string& key, const Reserve& reserve);

  std::optional<std::string> main_key_;
  std::map<std::string, std::string> shards_;

 private:
  // The file has `key`.
  virtual absl::StatusOr<Tensor> ReadKey(const std::string& key, const Reserve& reserve) = 0;

  std::string Contents() const;

  std::vector<std::string> keys_;
  std::set<std::string> readable_;
};

}  // namespace matlane::io

#endif  // MATLANE_TENSOR_IO_ARCHIVE_H_
