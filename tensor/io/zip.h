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

namespace matlane::io {

// Opens a member, which must be read in order from its start. Reading its last byte checks its CRC.
using ZipMember = std::function<absl::StatusOr<Input>()>;

// The members by name. Refuses declared sizes that the file cannot hold, and decompression bombs,
// before it decompresses anything.
absl::StatusOr<std::map<std::string, ZipMember>> ListZip(const Input& input);

// A compressed archive of (name, contents).
absl::StatusOr<std::string> Zip(const std::vector<std::pair<std::string, std::string>>& members);

}  // namespace matlane::io

#endif  // MATLANE_TENSOR_IO_ZIP_H_
