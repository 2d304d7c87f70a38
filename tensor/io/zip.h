// Zip archives, through libzip.

#ifndef MATLANE_TENSOR_IO_ZIP_H_
#define MATLANE_TENSOR_IO_ZIP_H_

#include <functional>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "tensor/io/input.h"
#include "tensor/reserve.h"

namespace matlane::io {

// Opens a member, which must be read in order from its start. Reading its last byte checks its CRC.
using ZipMember = std::function<absl::StatusOr<Input>()>;

// The members by name. Refuses compressed sizes that the file cannot hold, and decompresses
// nothing.
absl::StatusOr<std::map<std::string, ZipMember>> ListZip(const Input& input,
                                                         const Reserve& reserve);

// A compressed archive of (name, contents).
absl::StatusOr<std::string> Zip(const std::vector<std::pair<std::string, std::string>>& members);

}  // namespace matlane::io

#endif  // MATLANE_TENSOR_IO_ZIP_H_
