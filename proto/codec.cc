#include "proto/codec.h"

#include <bit>

#include "tensor/scalar.h"
#include "tensor/sizes.h"
#include "tensor/status.h"

namespace matlane {
namespace {

static_assert(std::endian::native == std::endian::little, "tensor data is little-endian");

// The wire's enums list the same things in the same order, after UNSPECIFIED.
static_assert(static_cast<int>(DType::kBool) + 1 == v1::DTYPE_BOOL);
static_assert(static_cast<int>(Layout::kZn) + 1 == v1::LAYOUT_ZN);
static_assert(static_cast<int>(Activation::kGelu) == v1::ACTIVATION_GELU);

constexpr int64_t kMaxNumbers = 65'536;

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

void EncodeArray(const DenseTensor& array, v1::DenseTensor& message, bool as_numbers) {
  message.set_dtype(ToProto(array.dtype()));
  message.mutable_shape()->Assign(array.shape().begin(), array.shape().end());
  const auto bytes = array.buffer().as<const char>();
  if (as_numbers && array.size() <= kMaxNumbers) {
    for (int64_t i = 0; i < array.size(); ++i) {
      const double number = LoadScalar(bytes.data(), array.dtype(), i);
      // A large int64 would be rounded, so its array goes as bytes.
      if (array.dtype() == DType::kInt64 && std::fabs(number) >= 0x1p53) break;
      message.add_numbers(number);
    }
    if (message.numbers_size() == array.size()) return;
    message.clear_numbers();
  }
  message.mutable_data()->assign(bytes.data(), bytes.size());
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

absl::StatusOr<DenseTensor> DecodeArray(const std::string& name, v1::DenseTensor& message) {
  const std::string dtype_name = name + ".dtype";
  ASSIGN_OR_RETURN(const DType dtype, Required(dtype_name, FromProto(dtype_name, message.dtype())));
  ASSIGN_OR_RETURN(Shape shape, DecodeShape(name, message));
  ASSIGN_OR_RETURN(Buffer data, message.numbers().empty()
                                    ? Buffer::Adopt(std::move(*message.mutable_data()))
                                    : DecodeNumbers(name, message, dtype, shape));
  return WithContext(name, DenseTensor::Create(dtype, std::move(shape), std::move(data)));
}

absl::StatusOr<Tensor> DecodeSparse(const std::string& name, v1::SparseTensor& message) {
  SparseTensor t;
  const std::string layout_name = name + ".layout";
  ASSIGN_OR_RETURN(t.layout, Required(layout_name, FromProto(layout_name, message.layout())));
  if (!IsSparse(t.layout))
    return Invalid(layout_name, " is ", LayoutName(t.layout), ", which is not sparse");
  ASSIGN_OR_RETURN(t.shape, DecodeShape(name, message));
  if (t.layout == Layout::kCoo) {
    ASSIGN_OR_RETURN(t.indices, DecodeArray(name + ".indices", *message.mutable_indices()));
  } else {
    ASSIGN_OR_RETURN(t.compressed_indices, DecodeArray(name + ".compressed_indices",
                                                       *message.mutable_compressed_indices()));
    ASSIGN_OR_RETURN(t.plain_indices,
                     DecodeArray(name + ".plain_indices", *message.mutable_plain_indices()));
  }
  ASSIGN_OR_RETURN(t.values, DecodeArray(name + ".values", *message.mutable_values()));
  return t;
}

absl::StatusOr<Tensor> DecodeTiled(const std::string& name, v1::TiledTensor& message) {
  TiledTensor t;
  const std::string format_name = name + ".format";
  ASSIGN_OR_RETURN(t.format, Required(format_name, FromProto(format_name, message.format())));
  ASSIGN_OR_RETURN(t.shape, DecodeShape(name, message));
  ASSIGN_OR_RETURN(t.data, DecodeArray(name + ".data", *message.mutable_data()));
  return t;
}

absl::StatusOr<Tensor> DecodeCompressed(const std::string& name, v1::CompressedWeights& message) {
  CompressedWeights w;
  ASSIGN_OR_RETURN(w.shape, DecodeShape(name, message));
  ASSIGN_OR_RETURN(w.tiles, DecodeArray(name + ".tiles", *message.mutable_tiles()));
  ASSIGN_OR_RETURN(w.compress_index,
                   DecodeArray(name + ".compress_index", *message.mutable_compress_index()));
  return w;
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

void Encode(const Tensor& tensor, v1::Operand& message, bool as_numbers) {
  const auto set_shape = [&](auto* kind) -> auto& {
    kind->mutable_shape()->Assign(tensor.shape().begin(), tensor.shape().end());
    return *kind;
  };
  if (const DenseTensor* dense = tensor.dense()) {
    EncodeArray(*dense, *message.mutable_dense(), as_numbers);
  } else if (const SparseTensor* sparse = tensor.sparse()) {
    v1::SparseTensor& out = set_shape(message.mutable_sparse());
    out.set_layout(ToProto(sparse->layout));
    if (sparse->layout == Layout::kCoo) {
      EncodeArray(sparse->indices, *out.mutable_indices(), as_numbers);
    } else {
      EncodeArray(sparse->compressed_indices, *out.mutable_compressed_indices(), as_numbers);
      EncodeArray(sparse->plain_indices, *out.mutable_plain_indices(), as_numbers);
    }
    EncodeArray(sparse->values, *out.mutable_values(), as_numbers);
  } else if (const TiledTensor* tiled = tensor.tiled()) {
    v1::TiledTensor& out = set_shape(message.mutable_tiled());
    out.set_format(ToProto(tiled->format));
    EncodeArray(tiled->data, *out.mutable_data(), as_numbers);
  } else {
    const CompressedWeights& weights = *tensor.compressed_weights();
    v1::CompressedWeights& out = set_shape(message.mutable_compressed_weights());
    EncodeArray(weights.tiles, *out.mutable_tiles(), as_numbers);
    EncodeArray(weights.compress_index, *out.mutable_compress_index(), as_numbers);
  }
}

absl::StatusOr<Tensor> Decode(const std::string& name, v1::Operand& message) {
  switch (message.kind_case()) {
    case v1::Operand::kDense:
      return DecodeArray(name, *message.mutable_dense());
    case v1::Operand::kSparse:
      return DecodeSparse(name, *message.mutable_sparse());
    case v1::Operand::kTiled:
      return DecodeTiled(name, *message.mutable_tiled());
    case v1::Operand::kCompressedWeights:
      return DecodeCompressed(name, *message.mutable_compressed_weights());
    case v1::Operand::KIND_NOT_SET:
      break;
  }
  return Invalid(name, " is missing");
}

}  // namespace matlane
