// What a saved program takes and gives.

#ifndef MATLANE_PROTO_SIGNATURE_H_
#define MATLANE_PROTO_SIGNATURE_H_

#include <span>
#include <string>

#include "absl/status/status.h"
#include "matlane/tensor.h"
#include "matlane/v1/service.pb.h"

namespace matlane {

// Its names are distinct and printable, and its dtypes and sizes make sense. The functions below
// take only such a signature.
absl::Status CheckSignature(const v1::ProgramSignature& signature);

// Such as "int64 [batch, length: 1 to 512]" or "csr float32 [?, 8]".
std::string FormatSpec(const v1::TensorSpec& spec);
// In the same words.
std::string FormatType(const Tensor& tensor);

// `inputs` has a tensor for each of the signature's. An error names the one that does not fit.
absl::Status CheckInputs(const v1::ProgramSignature& signature, std::span<const Tensor> inputs);

}  // namespace matlane

#endif  // MATLANE_PROTO_SIGNATURE_H_
