// Between tensors and their messages.

#ifndef MATLANE_PROTO_CODEC_H_
#define MATLANE_PROTO_CODEC_H_

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "matlane/activation.h"
#include "matlane/tensor.h"
#include "matlane/v1/operators.pb.h"
#include "proto/lane.h"
#include "proto/wire_writer.h"

namespace matlane {

v1::DType ToProto(DType dtype);
v1::Layout ToProto(Layout layout);
v1::Activation ToProto(Activation activation);

// UNSPECIFIED gives nothing. A value from a newer schema is an error that names `field`.
absl::StatusOr<std::optional<DType>> FromProto(const std::string& field, v1::DType dtype);
absl::StatusOr<std::optional<Layout>> FromProto(const std::string& field, v1::Layout layout);
absl::StatusOr<std::optional<Activation>> FromProto(const std::string& field,
                                                    v1::Activation activation);

// How an array's elements travel. With kNumbers, large arrays are still bytes; kNone is an outline.
enum class Elements { kBytes, kNumbers, kNone };

struct Encoding {
  Elements elements = Elements::kBytes;
  // If not empty, a sparse tensor has this in place of its indices.
  std::string_view pattern_from;
  // If set, bytes go here and not into the message, as far as they fit.
  SharedWriter* shared = nullptr;
  // If not empty, a sparse tensor has this beside its indices.
  std::string_view pattern_same_as;
};

// An array that a message has left in a lane's memory.
struct SharedRequest {
  int64_t offset;
  int64_t size;
  // It is all of a dense tensor of floats, so any bytes are valid and decoding reads none.
  bool plain_floats;
};
using SharedReader = std::function<absl::StatusOr<Buffer>(const SharedRequest&)>;

// Writes the fields of an Operand for a local tensor.
void Encode(const Tensor& tensor, WireWriter& out, const Encoding& encoding = {});

// Takes the data out of an inline operand without copying it. Checks each array against its own
// shape, but not the arrays against each other. `name` is the operand's, for messages. With
// pattern_from, the index arrays are left empty. Without `shared`, an offset is an error.
absl::StatusOr<Tensor> Decode(const std::string& name, v1::Operand& message,
                              const SharedReader& shared = nullptr);

// A tensor whose buffers have their sizes, but no memory.
absl::StatusOr<Tensor> DecodeOutline(const std::string& name, v1::Operand& message);

}  // namespace matlane

#endif  // MATLANE_PROTO_CODEC_H_
