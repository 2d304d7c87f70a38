#include "tensor/io/archive.h"

#include "base/status.h"
#include "tensor/io/formats.h"

namespace matlane::io {

std::optional<std::string> Archive::default_key() const {
  return keys_.size() == 1 ? keys_[0] : main_key_;
}

absl::StatusOr<Tensor> Archive::Read(const std::string& key, const Reserve& reserve) {
  const std::string meant = key.empty() ? default_key().value_or("") : key;
  if (!Has(meant)) {
    return key.empty() ? Invalid("pick a tensor as FILE/KEY; ", Contents())
                       : Invalid("there is no tensor ", Quoted(key), "; ", Contents());
  }
  if (meant.empty()) return ReadKey(meant, reserve);
  return WithContext(Quoted(meant), ReadKey(meant, reserve));
}

bool Archive::AddKey(const std::string& key) {
  const bool is_new = readable_.insert(key).second;
  if (is_new) keys_.push_back(key);
  return is_new;
}

void Archive::SetOneTensor() {
  readable_.insert("");
  keys_ = {""};
}

absl::StatusOr<DenseTensor> Archive::ReadPart(const std::string& key, const Reserve& reserve) {
  ASSIGN_OR_RETURN(const Tensor part, Read(key, reserve));
  return *part.dense();
}

std::string Archive::Contents() const {
  constexpr int kListed = 8;
  std::string text =
      absl::StrCat("the file holds ", readable_.size() - readable_.count(""), " tensors");
  int listed = 0;
  for (const std::string& key : readable_) {
    if (key.empty()) continue;
    if (listed == kListed) return text + ", ...";
    absl::StrAppend(&text, listed++ == 0 ? ": " : ", ", Quoted(key));
  }
  return text;
}

}  // namespace matlane::io
