#include "proto/saved_program_reader.h"

#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <zlib.h>

#include <algorithm>
#include <limits>
#include <vector>

#include "base/status.h"
#include "proto/codec.h"
#include "proto/parse_cost.h"
#include "proto/signature.h"
#include "proto/wire.h"
#include "tensor/arrays.h"
#include "tensor/io/formats.h"
#include "tensor/sizes.h"

namespace matlane {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

constexpr char kProgramKey[] = "matlane.program";
constexpr char kVersionKey[] = "matlane.program.version";
constexpr char kChecksumKey[] = "matlane.program.crc32";

template <typename... Pieces>
absl::Status Damaged(const Pieces&... pieces) {
  return Invalid("the saved program is damaged: ", pieces...);
}

absl::StatusOr<DenseTensor> ReadArray(io::Archive& file, const std::string& key,
                                      const Reserve& reserve) {
  // The empty key would stand for another.
  if (key.empty()) return Damaged("an array has no key");
  const absl::StatusOr<Tensor> tensor = file.Read(key, reserve);
  if (absl::IsInvalidArgument(tensor.status()) || absl::IsUnimplemented(tensor.status())) {
    return Damaged(tensor.status().message());
  }
  RETURN_IF_ERROR(tensor.status());
  if (tensor->dense() == nullptr) return Damaged(io::Quoted(key), " is not an array");
  return *tensor->dense();
}

absl::StatusOr<int64_t> ReadNumber(io::Archive& file, const char* key, const Reserve& reserve) {
  ASSIGN_OR_RETURN(const DenseTensor number, ReadArray(file, key, reserve));
  if (number.dtype() != DType::kInt64 || number.size() != 1) {
    return Damaged(key, " is not one int64");
  }
  return number.elements<int64_t>()[0];
}

absl::Status CheckChecksum(const std::string& key, const DenseTensor& array, int64_t expected,
                           const Reserve& reserve) {
  uLong crc = 0;
  for (ByteCursor rest(array); rest.remaining() > 0;) {
    RETURN_IF_ERROR(reserve(0));
    const Buffer piece = rest.Take(kChunkBytes);
    crc = crc32_z(crc, piece.as<const Bytef>().data(), piece.size());
  }
  if (std::cmp_equal(crc, expected)) return absl::OkStatus();
  return Damaged(io::Quoted(key), " does not match its checksum");
}

absl::Status Parse(const DenseTensor& bytes, v1::SavedProgram& message, const Reserve& reserve) {
  if (bytes.dtype() != DType::kUInt8 || bytes.size() > std::numeric_limits<int>::max()) {
    return Damaged(kProgramKey, " is not a message's bytes");
  }
  const int size = static_cast<int>(bytes.size());
  google::protobuf::io::ArrayInputStream stream(bytes.buffer().data(), size);
  if (const std::optional<int64_t> cost = ParseCost(*v1::SavedProgram::descriptor(), stream)) {
    RETURN_IF_ERROR(reserve(SatAdd(*cost, size)));
    if (message.ParseFromArray(bytes.buffer().data(), size)) return absl::OkStatus();
  }
  return Damaged(kProgramKey, " cannot be parsed");
}

// To ignore a newer writer's operator, parameter or choice would compute something else.
absl::Status CheckAllIsKnown(const Message& message, int inputs) {
  const google::protobuf::Reflection& reflection = *message.GetReflection();
  const auto needs_newer = [&] {
    return Invalid("the saved program needs a newer Matlane: it has a ",
                   std::string(message.GetDescriptor()->name()),
                   " with a field or a value that is not known here");
  };
  if (!reflection.GetUnknownFields(message).empty()) return needs_newer();
  if (message.GetDescriptor() == v1::Operand::descriptor()) {
    const auto& operand = static_cast<const v1::Operand&>(message);
    if (operand.has_resident()) return Damaged("it names a tensor outside its file");
    if (operand.has_input() && (operand.input() < 0 || operand.input() >= inputs)) {
      return Damaged("a step reads input ", operand.input(), " of ", inputs);
    }
  }
  std::vector<const FieldDescriptor*> fields;
  reflection.ListFields(message, &fields);
  for (const FieldDescriptor* field : fields) {
    const bool list = field->is_repeated();
    for (int i = 0; i < (list ? reflection.FieldSize(message, field) : 1); ++i) {
      if (field->message_type() != nullptr) {
        RETURN_IF_ERROR(CheckAllIsKnown(list ? reflection.GetRepeatedMessage(message, field, i)
                                             : reflection.GetMessage(message, field),
                                        inputs));
      } else if (field->enum_type() != nullptr &&
                 field->enum_type()->FindValueByNumber(
                     list ? reflection.GetRepeatedEnumValue(message, field, i)
                          : reflection.GetEnumValue(message, field)) == nullptr) {
        return needs_newer();
      }
    }
  }
  return absl::OkStatus();
}

absl::Status CheckStructure(const v1::SavedProgram& saved) {
  const v1::RunProgramRequest& program = saved.program();
  if (program.has_options() || program.inputs_size() > 0 || program.has_backward() ||
      program.has_preloaded() || !program.prepared_program().empty()) {
    return Damaged("its program has fields that belong to a run");
  }
  if (const absl::Status status = CheckSignature(saved.signature()); !status.ok()) {
    return Damaged(status.message());
  }
  if (program.outputs_size() != saved.signature().outputs_size()) {
    return Damaged("it has ", program.outputs_size(), " outputs, but its signature has ",
                   saved.signature().outputs_size());
  }
  const auto within = [](int64_t index, int count) { return index >= 0 && index < count; };
  for (const v1::SavedProgram::Input& input : saved.inputs()) {
    const bool exists =
        input.has_weight()
            ? within(input.weight(), saved.weights_size())
            : input.has_argument() && within(input.argument(), saved.signature().inputs_size());
    if (!exists) return Damaged("an input is neither one of its arguments nor one of its weights");
  }
  for (const v1::SymbolicSize& size : program.sizes()) {
    if (size.kind() == v1::SymbolicSize::KIND_DIMENSION && !within(size.a(), saved.inputs_size())) {
      return Damaged("a size is taken from input ", size.a(), " of ", saved.inputs_size());
    }
  }
  return absl::OkStatus();
}

}  // namespace

bool IsSavedProgram(const io::Archive& file) {
  // Any one of the three will do, so that a file that has lost another is refused.
  return file.shards().empty() && std::ranges::any_of(file.keys(), [](const std::string& key) {
           return key == kProgramKey || key == kVersionKey || key == kChecksumKey;
         });
}

absl::StatusOr<SavedProgramReader> SavedProgramReader::Open(io::Archive& file,
                                                            const Reserve& reserve) {
  ASSIGN_OR_RETURN(const int64_t version, ReadNumber(file, kVersionKey, reserve));
  if (version < 1) return Damaged("its format version is ", version);
  if (version > kFormatVersion) {
    return Invalid("the saved program's format version ", version,
                   " needs a newer Matlane; this one reads up to version ", kFormatVersion);
  }
  ASSIGN_OR_RETURN(const int64_t checksum, ReadNumber(file, kChecksumKey, reserve));
  ASSIGN_OR_RETURN(DenseTensor bytes, ReadArray(file, kProgramKey, reserve));
  RETURN_IF_ERROR(CheckChecksum(kProgramKey, bytes, checksum, reserve));
  SavedProgramReader reader(file, version, std::move(bytes));
  RETURN_IF_ERROR(Parse(reader.bytes_, reader.message_, reserve));
  RETURN_IF_ERROR(CheckAllIsKnown(reader.message_, reader.message_.inputs_size()));
  RETURN_IF_ERROR(CheckStructure(reader.message_));
  return reader;
}

absl::StatusOr<Tensor> SavedProgramReader::ReadWeight(int index, const Reserve& reserve) {
  const v1::SavedProgram::Weight& weight = message_.weights(index);
  const std::string name = absl::StrCat("weight ", index);
  v1::Operand message = weight.outline();
  const absl::StatusOr<Tensor> outline = DecodeOutline(name, message);
  if (!outline.ok()) return Damaged(outline.status().message());
  if (std::ssize(ArraysOf(*outline)) != weight.arrays_size()) {
    return Damaged(name, " has the wrong number of arrays");
  }
  auto next = weight.arrays().begin();
  return WithArrays(*outline, [&](const DenseTensor& expected) -> absl::StatusOr<DenseTensor> {
    const v1::SavedProgram::Array& saved = *next++;
    ASSIGN_OR_RETURN(DenseTensor array, ReadArray(*file_, saved.key(), reserve));
    if (array.dtype() != expected.dtype() || array.shape() != expected.shape()) {
      return Damaged(io::Quoted(saved.key()), " is ", FormatType(array), ", but was saved as ",
                     FormatType(expected));
    }
    RETURN_IF_ERROR(CheckChecksum(saved.key(), array, saved.crc32(), reserve));
    return array;
  });
}

}  // namespace matlane
