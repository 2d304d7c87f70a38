#include "tensor/io/archive.h"

#include "tensor/io/formats.h"
#include "tensor/status.h"

namespace matlane::io {

absl::StatusOr<Tensor> Archive::Pick(const std::string& key) const {
  if (!key.empty()) return Array(key);
  ASSIGN_OR_RETURN(std::optional<Tensor> whole, Assembled());
  if (whole) return *std::move(whole);
  if (keys_.size() == 1) return Array(*keys_.begin());
  return Invalid("pick a tensor as FILE/KEY; ", Contents());
}

absl::StatusOr<std::map<std::string, Tensor>> Archive::All(const std::string& name) const {
  std::map<std::string, Tensor> tensors;
  ASSIGN_OR_RETURN(std::optional<Tensor> whole, Assembled());
  if (whole) {
    tensors[name] = *std::move(whole);
    return tensors;
  }
  for (const std::string& key : keys_) {
    ASSIGN_OR_RETURN(const DenseTensor array, Array(key));
    tensors[absl::StrCat(name, "/", key)] = array;
    if (keys_.size() == 1) tensors[name] = array;
  }
  return tensors;
}

absl::StatusOr<DenseTensor> Archive::Array(const std::string& key) const {
  if (!keys_.contains(key)) return Invalid("there is no tensor ", Quoted(key), "; ", Contents());
  return WithContext(Quoted(key), Read(key));
}

std::string Archive::Contents() const {
  constexpr int kListed = 8;
  std::string text = absl::StrCat("the file holds ", keys_.size(), " tensors");
  int listed = 0;
  for (const std::string& key : keys_) {
    if (listed == kListed) return text + ", ...";
    absl::StrAppend(&text, listed++ == 0 ? ": " : ", ", Quoted(key));
  }
  return text;
}

}  // namespace matlane::io
