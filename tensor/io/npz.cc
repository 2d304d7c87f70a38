#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "tensor/io/formats.h"
#include "tensor/io/scipy_sparse.h"
#include "tensor/io/zip.h"
#include "tensor/status.h"

namespace matlane::io {
namespace {

class NpzFile : public Archive {
 public:
  explicit NpzFile(const std::map<std::string, ZipMember>& members) {
    for (const auto& [name, member] : members) {
      // Zipping by hand adds folders, and on macOS a shadow of each file.
      absl::string_view key = name;
      if (!absl::ConsumeSuffix(&key, ".npy") || absl::StartsWith(key, "__MACOSX/")) continue;
      keys_.emplace(key);
      members_.emplace(key, member);
    }
  }

 private:
  absl::StatusOr<DenseTensor> Read(const std::string& key) const override {
    ASSIGN_OR_RETURN(const Input member, members_.at(key)());
    return ParseNpy(member);
  }

  absl::StatusOr<std::optional<Tensor>> Assembled() const override {
    if (!keys_.contains("format") || !keys_.contains("shape") || !keys_.contains("data")) {
      return std::optional<Tensor>();
    }
    ASSIGN_OR_RETURN(const Input member, members_.at("format")());
    ASSIGN_OR_RETURN(const auto format, WithContext("\"format\"", ParseNpyWord(member)));
    if (!format) return std::optional<Tensor>();
    ASSIGN_OR_RETURN(SparseTensor tensor, FromSciPy(*format, keys_.contains("coords"),
                                                    [&](const auto& key) { return Array(key); }));
    return std::optional<Tensor>(std::move(tensor));
  }

  std::map<std::string, ZipMember> members_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Archive>> OpenNpz(const Input& input) {
  ASSIGN_OR_RETURN(const auto members, ListZip(input));
  return std::make_unique<NpzFile>(members);
}

absl::StatusOr<std::string> EncodeNpz(const Tensor& tensor) {
  std::vector<std::pair<std::string, std::string>> members;
  std::map<std::string, DenseTensor> arrays;
  if (tensor.sparse() != nullptr) {
    ASSIGN_OR_RETURN(arrays, ToSciPy(*tensor.sparse()));
    members.emplace_back("format.npy", EncodeNpyWord(LayoutName(tensor.layout())));
  } else if (tensor.dense() != nullptr) {
    // np.savez's name for its first array.
    arrays["arr_0"] = *tensor.dense();
  } else {
    return Invalid(".npz cannot hold ", LayoutName(tensor.layout()), " tiles; use .safetensors");
  }
  for (const auto& [key, array] : arrays) {
    ASSIGN_OR_RETURN(std::string bytes, EncodeNpy(array));
    members.emplace_back(key + ".npy", std::move(bytes));
  }
  return Zip(members);
}

}  // namespace matlane::io
