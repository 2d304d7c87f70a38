#include "proto/codec.h"

#include <bit>

#include "base/status.h"
#include "proto/wire.h"
#include "tensor/scalar.h"
#include "tensor/sizes.h"

namespace matlane {
namespace {

static_assert(std::endian::native == std::endian::little, "tensor data is little-endian");

// The wire's enums list the same things in the same order, after UNSPECIFIED.
static_assert(static_cast<int>(DType::kBool) + 1 == v1::DTYPE_BOOL);
static_assert(static_cast<int>(Layout::kZn) + 1 == v1::LAYOUT_ZN);
static_assert(static_cast<int>(Activation::kGeluTanh) == v1::Activation_MAX);

// Tiles take two dimensions more than their tensor has.
constexpr int kMaxArrayRank = kMaxRank + 2;

template <typename Enum>
absl::StatusOr<std::optional<Enum>> EnumFromProto(const std::string& field, int value, int last,
                                                  int shift) {
  if (value < 0 || value > last) return Invalid(field, " is ", value, ", which is unknown here");
  if (value == 0) return std::optional<Enum>();
  return std::optional(static_cast<Enum>(value - shift));
}

template <typename Enum>
absl::StatusOr<Enum> Required(const std::string& field,
                              absl::StatusOr<std::optional<Enum>> decoded) {
  ASSIGN_OR_RETURN(const std::optional<Enum> value, std::move(decoded));
  if (!value) return Invalid(field, " is missing");
  return *value;
}

// Empty if there are too many, or one is an int64 that a double would round.
std::vector<double> NumbersOf(const DenseTensor& array) {
  std::vector<double> numbers;
  for (int64_t i = 0; array.size() <= kMaxNumbers && i < array.size(); ++i) {
    numbers.push_back(LoadScalar(array.buffer().data(), array.dtype(), i));
    if (array.dtype() == DType::kInt64 && std::fabs(numbers.back()) >= 0x1p53) return {};
  }
  return numbers;
}

void EncodeArray(int field, const DenseTensor& array, const Encoding& encoding, WireWriter& out) {
  using Message = v1::DenseTensor;
  out.Message(field, [&] {
    out.Varint(Message::kDtypeFieldNumber, ToProto(array.dtype()));
    out.Packed(Message::kShapeFieldNumber, array.shape());
    std::vector<double> numbers;
    if (encoding.elements == Elements::kNone) return;
    if (encoding.elements == Elements::kNumbers) numbers = NumbersOf(array);
    if (!numbers.empty()) {
      return out.Bytes(Message::kNumbersFieldNumber, Buffer::Adopt(std::move(numbers)));
    }
    const std::optional<int64_t> offset =
        encoding.shared != nullptr ? encoding.shared->Place(array.buffer()) : std::nullopt;
    offset ? out.Varint(Message::kOffsetFieldNumber, *offset)
           : out.Bytes(Message::kDataFieldNumber, array.buffer());
  });
}

void EncodeSparse(const SparseTensor& t, const Encoding& encoding, WireWriter& out) {
  using Message = v1::SparseTensor;
  out.Varint(Message::kLayoutFieldNumber, ToProto(t.layout));
  out.Packed(Message::kShapeFieldNumber, t.shape);
  if (!encoding.pattern_from.empty()) {
    out.String(Message::kPatternFromFieldNumber, encoding.pattern_from);
  } else if (t.layout == Layout::kCoo) {
    EncodeArray(Message::kIndicesFieldNumber, t.indices, encoding, out);
  } else {
    EncodeArray(Message::kCompressedIndicesFieldNumber, t.compressed_indices, encoding, out);
    EncodeArray(Message::kPlainIndicesFieldNumber, t.plain_indices, encoding, out);
  }
  EncodeArray(Message::kValuesFieldNumber, t.values, encoding, out);
  if (!encoding.pattern_same_as.empty()) {
    out.String(Message::kPatternSameAsFieldNumber, encoding.pattern_same_as);
  }
}

template <typename Message>
absl::StatusOr<Shape> DecodeShape(const std::string& name, const Message& message) {
  if (message.shape_size() > kMaxArrayRank) {
    return Invalid(name, " has rank ", message.shape_size(), "; the limit is ", kMaxRank);
  }
  return Shape(message.shape().begin(), message.shape().end());
}

absl::StatusOr<Buffer> DecodeNumbers(const std::string& name, const v1::DenseTensor& message,
                                     DType dtype, const Shape& shape) {
  const int64_t count = message.numbers_size();
  if (!message.data().empty()) return Invalid(name, " has both data and numbers");
  if (count > kMaxNumbers) {
    return Invalid(name, " has ", count, " numbers; the limit is ", kMaxNumbers, ", so use data");
  }
  if (count != SatProduct(shape)) {
    return Invalid(name, " has shape ", FormatShape(shape), ", but ", count, " numbers");
  }
  ASSIGN_OR_RETURN(Buffer buffer, Buffer::Allocate(count * SizeOf(dtype)));
  for (int i = 0; i < count; ++i) {
    const double number = message.numbers(i);
    StoreScalar(buffer.data(), dtype, i, number);
    if (!IsFloat(dtype) &&
        (LoadScalar(buffer.data(), dtype, i) != number || std::fabs(number) >= 0x1p53)) {
      return Invalid(name, ".numbers[", i, "] is ", number, ", which is not an exact ",
                     DTypeName(dtype));
    }
  }
  return buffer;
}

// Where a message's elements may be.
struct Source {
  bool outline = false;
  const SharedReader* shared = nullptr;
};

absl::StatusOr<Buffer> DecodeShared(const std::string& name, const v1::DenseTensor& message,
                                    Source source, const SharedRequest& request) {
  if (source.shared == nullptr) {
    return Invalid(name, " has an offset, which only the operands of a call on a lane may");
  }
  if (!message.data().empty() || !message.numbers().empty()) {
    return Invalid(name, " has both an offset and elements");
  }
  return WithContext(name, (*source.shared)(request));
}

absl::StatusOr<DenseTensor> DecodeArray(const std::string& name, v1::DenseTensor& message,
                                        Source source, bool whole_tensor = false) {
  const std::string dtype_name = name + ".dtype";
  ASSIGN_OR_RETURN(const DType dtype, Required(dtype_name, FromProto(dtype_name, message.dtype())));
  ASSIGN_OR_RETURN(Shape shape, DecodeShape(name, message));
  const int64_t size = SatMul(SatProduct(shape), SizeOf(dtype));
  if (message.offset() != 0) {
    ASSIGN_OR_RETURN(Buffer data,
                     DecodeShared(name, message, source,
                                  {message.offset(), size, whole_tensor && IsFloat(dtype)}));
    return WithContext(name, DenseTensor::Create(dtype, std::move(shape), std::move(data)));
  }
  if (source.outline) {
    if (!message.data().empty() || !message.numbers().empty()) {
      return Invalid(name, " has elements, but they belong in the chunks");
    }
    const Buffer none(nullptr, nullptr, size);
    return WithContext(name, DenseTensor::CreateUnfilled(dtype, std::move(shape), none));
  }
  // A field that came twice keeps the room of the longer, which nobody would pay for.
  std::string& bytes = *message.mutable_data();
  if (bytes.capacity() > bytes.size() + bytes.size() / 8 + 64) bytes.shrink_to_fit();
  ASSIGN_OR_RETURN(Buffer data, message.numbers().empty()
                                    ? Buffer::Adopt(std::move(bytes))
                                    : DecodeNumbers(name, message, dtype, shape));
  return WithContext(name, DenseTensor::Create(dtype, std::move(shape), std::move(data)));
}

absl::StatusOr<Tensor> DecodeSparse(const std::string& name, v1::SparseTensor& message,
                                    Source source) {
  SparseTensor t;
  const std::string layout_name = name + ".layout";
  ASSIGN_OR_RETURN(t.layout, Required(layout_name, FromProto(layout_name, message.layout())));
  if (!IsSparse(t.layout))
    return Invalid(layout_name, " is ", LayoutName(t.layout), ", which is not sparse");
  ASSIGN_OR_RETURN(t.shape, DecodeShape(name, message));
  ASSIGN_OR_RETURN(t.values, DecodeArray(name + ".values", *message.mutable_values(), source));
  if (!message.pattern_from().empty()) return t;
  if (t.layout == Layout::kCoo) {
    ASSIGN_OR_RETURN(t.indices, DecodeArray(name + ".indices", *message.mutable_indices(), source));
  } else {
    ASSIGN_OR_RETURN(
        t.compressed_indices,
        DecodeArray(name + ".compressed_indices", *message.mutable_compressed_indices(), source));
    ASSIGN_OR_RETURN(t.plain_indices, DecodeArray(name + ".plain_indices",
                                                  *message.mutable_plain_indices(), source));
  }
  return t;
}

absl::StatusOr<Tensor> DecodeTiled(const std::string& name, v1::TiledTensor& message,
                                   Source source) {
  TiledTensor t;
  const std::string format_name = name + ".format";
  ASSIGN_OR_RETURN(t.format, Required(format_name, FromProto(format_name, message.format())));
  ASSIGN_OR_RETURN(t.shape, DecodeShape(name, message));
  ASSIGN_OR_RETURN(t.data, DecodeArray(name + ".data", *message.mutable_data(), source));
  return t;
}

absl::StatusOr<Tensor> DecodeCompressed(const std::string& name, v1::CompressedWeights& message,
                                        Source source) {
  CompressedWeights w;
  ASSIGN_OR_RETURN(w.shape, DecodeShape(name, message));
  ASSIGN_OR_RETURN(w.tiles, DecodeArray(name + ".tiles", *message.mutable_tiles(), source));
  ASSIGN_OR_RETURN(w.compress_index, DecodeArray(name + ".compress_index",
                                                 *message.mutable_compress_index(), source));
  return w;
}

absl::StatusOr<Tensor> DecodeOperand(const std::string& name, v1::Operand& message, Source source) {
  switch (message.kind_case()) {
    case v1::Operand::kDense:
      return DecodeArray(name, *message.mutable_dense(), source, /*whole_tensor=*/true);
    case v1::Operand::kSparse:
      return DecodeSparse(name, *message.mutable_sparse(), source);
    case v1::Operand::kTiled:
      return DecodeTiled(name, *message.mutable_tiled(), source);
    case v1::Operand::kCompressedWeights:
      return DecodeCompressed(name, *message.mutable_compressed_weights(), source);
    case v1::Operand::kResident:
      return Invalid(name, " is resident, but must be given in full");
    case v1::Operand::kInput:
    case v1::Operand::kStepResult:
      return Invalid(name, " refers to a program's value, which only steps and outputs may do");
    case v1::Operand::KIND_NOT_SET:
      break;
  }
  return Invalid(name, " is missing");
}

}  // namespace

v1::DType ToProto(DType dtype) { return static_cast<v1::DType>(static_cast<int>(dtype) + 1); }

v1::Layout ToProto(Layout layout) { return static_cast<v1::Layout>(static_cast<int>(layout) + 1); }

v1::Activation ToProto(Activation activation) { return static_cast<v1::Activation>(activation); }

absl::StatusOr<std::optional<DType>> FromProto(const std::string& field, v1::DType dtype) {
  return EnumFromProto<DType>(field, dtype, v1::DType_MAX, 1);
}

absl::StatusOr<std::optional<Layout>> FromProto(const std::string& field, v1::Layout layout) {
  return EnumFromProto<Layout>(field, layout, v1::Layout_MAX, 1);
}

absl::StatusOr<std::optional<Activation>> FromProto(const std::string& field,
                                                    v1::Activation activation) {
  return EnumFromProto<Activation>(field, activation, v1::Activation_MAX, 0);
}

void Encode(const Tensor& tensor, WireWriter& out, const Encoding& encoding) {
  if (const DenseTensor* dense = tensor.dense()) {
    EncodeArray(v1::Operand::kDense, *dense, encoding, out);
  } else if (const SparseTensor* sparse = tensor.sparse()) {
    out.Message(v1::Operand::kSparse, [&] { EncodeSparse(*sparse, encoding, out); });
  } else if (const TiledTensor* tiled = tensor.tiled()) {
    out.Message(v1::Operand::kTiled, [&] {
      out.Varint(v1::TiledTensor::kFormatFieldNumber, ToProto(tiled->format));
      out.Packed(v1::TiledTensor::kShapeFieldNumber, tiled->shape);
      EncodeArray(v1::TiledTensor::kDataFieldNumber, tiled->data, encoding, out);
    });
  } else {
    using Message = v1::CompressedWeights;
    const CompressedWeights& weights = *tensor.compressed_weights();
    out.Message(v1::Operand::kCompressedWeights, [&] {
      out.Packed(Message::kShapeFieldNumber, weights.shape);
      EncodeArray(Message::kTilesFieldNumber, weights.tiles, encoding, out);
      EncodeArray(Message::kCompressIndexFieldNumber, weights.compress_index, encoding, out);
    });
  }
}

absl::StatusOr<Tensor> Decode(const std::string& name, v1::Operand& message,
                              const SharedReader& shared) {
  return DecodeOperand(name, message, {.shared = shared ? &shared : nullptr});
}

absl::StatusOr<Tensor> DecodeOutline(const std::string& name, v1::Operand& message) {
  return DecodeOperand(name, message, {.outline = true});
}

}  // namespace matlane
