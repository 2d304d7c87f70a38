// Reads a saved program's file. docs/saved-programs.md specifies the format.

#ifndef MATLANE_PROTO_SAVED_PROGRAM_READER_H_
#define MATLANE_PROTO_SAVED_PROGRAM_READER_H_

#include <cstdint>
#include <utility>

#include "absl/status/statusor.h"
#include "matlane/v1/service.pb.h"
#include "tensor/io/archive.h"
#include "tensor/reserve.h"

namespace matlane {

// Whether the file is meant as a saved program, even if it is a damaged one.
bool IsSavedProgram(const io::Archive& file);

// A file that is damaged, or needs a newer Matlane, is INVALID_ARGUMENT. Each call asks its Reserve
// as a TensorFile's does. The file must outlive the reader.
class SavedProgramReader {
 public:
  // The newest that it reads.
  static constexpr int64_t kFormatVersion = 1;

  // Reads and checks all but the weights. The message then has only fields that are known here, a
  // valid signature with as many outputs as the program has, steps that name nothing outside the
  // file, and indices of inputs, arguments and weights that are in range.
  static absl::StatusOr<SavedProgramReader> Open(io::Archive& file, const Reserve& reserve);

  int64_t format_version() const { return format_version_; }
  const v1::SavedProgram& message() const { return message_; }
  v1::SavedProgram& message() { return message_; }
  // The message as the file has it.
  const DenseTensor& bytes() const { return bytes_; }

  // Its arrays are those that were saved, but are not checked against each other.
  absl::StatusOr<Tensor> ReadWeight(int index, const Reserve& reserve);

 private:
  SavedProgramReader(io::Archive& file, int64_t format_version, DenseTensor bytes)
      : file_(&file), format_version_(format_version), bytes_(std::move(bytes)) {}

  io::Archive* file_;
  int64_t format_version_;
  DenseTensor bytes_;
  v1::SavedProgram message_;
};

}  // namespace matlane

#endif  // MATLANE_PROTO_SAVED_PROGRAM_READER_H_
