#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "base/status.h"
#include "tensor/io/formats.h"
#include "tensor/io/scipy_sparse.h"
#include "tensor/io/zip.h"

namespace matlane::io {
namespace {

class NpzFile : public Archive {
 public:
  explicit NpzFile(const std::map<std::string, ZipMember>& members) {
    for (const auto& [name, member] : members) {
      // Zipping by hand adds folders, and on macOS a shadow of each file.
      absl::string_view key = name;
      if (!absl::ConsumeSuffix(&key, ".npy") || key.empty() || absl::StartsWith(key, "__MACOSX/")) {
        continue;
      }
      AddKey(std::string(key));
      members_.emplace(key, member);
    }
    if (!Has("format") || !Has("shape") || !Has("data")) return;
    format_ = WithContext("\"format\"", ReadFormat());
    if (!format_.ok() || format_->has_value()) SetOneTensor();
  }

  absl::StatusOr<Description> Describe(const std::string& key,
                                       const Reserve& /*reserve*/) override {
    ASSIGN_OR_RETURN(const Input member, members_.at(key)());
    return DescribeNpy(member);
  }

 private:
  absl::StatusOr<Tensor> ReadKey(const std::string& key, const Reserve& reserve) override {
    if (!key.empty()) {
      ASSIGN_OR_RETURN(const Input member, members_.at(key)());
      return ParseNpy(member, reserve);
    }
    RETURN_IF_ERROR(format_.status());
    const auto part = [&](const std::string& name) { return ReadPart(name, reserve); };
    return FromSciPy(**format_, Has("coords"), part, reserve);
  }

  absl::StatusOr<std::optional<std::string>> ReadFormat() const {
    ASSIGN_OR_RETURN(const Input member, members_.at("format")());
    return ParseNpyWord(member);
  }

  std::map<std::string, ZipMember> members_;
  // SciPy's name for the layout. Absent if the arrays are unrelated.
  absl::StatusOr<std::optional<std::string>> format_ = std::optional<std::string>();
};

}  // namespace

absl::StatusOr<std::unique_ptr<Archive>> OpenNpz(const Input& input, const Reserve& reserve) {
  ASSIGN_OR_RETURN(const auto members, ListZip(input, reserve));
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
