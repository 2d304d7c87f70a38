// Between tensors and their messages.

#ifndef MATLANE_PROTO_CODEC_H_
#define MATLANE_PROTO_CODEC_H_

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "matlane/activation.h"
#include "matlane/tensor.h"
#include "matlane/v1/operators.pb.h"

namespace matlane {

v1::DType ToProto(DType dtype);
v1::Layout ToProto(Layout layout);
v1::Activation ToProto(Activation activation);

// UNSPECIFIED gives nothing. A value from a newer schema is an error that names `field`.
absl::StatusOr<std::optional<DType>> FromProto(const std::string& field, v1::DType dtype);
absl::StatusOr<std::optional<Layout>> FromProto(const std::string& field, v1::Layout layout);
absl::StatusOr<std::optional<Activation>> FromProto(const std::string& field,
                                                    v1::Activation activation);

// With `as_numbers`, small arrays become number lists.
void Encode(const Tensor& tensor, v1::Operand& message, bool as_numbers = false);

// Takes the data out of `message` without copying it. Checks each array against its own shape, but
// not the arrays against each other. `name` is the operand's, for messages.
absl::StatusOr<Tensor> Decode(const std::string& name, v1::Operand& message);

}  // namespace matlane

#endif  // MATLANE_PROTO_CODEC_H_
