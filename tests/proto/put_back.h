// Undoes LiftArrays, in a parsed request.

#ifndef MATLANE_TESTS_PROTO_PUT_BACK_H_
#define MATLANE_TESTS_PROTO_PUT_BACK_H_

#include <string>
#include <vector>

#include "matlane/buffer.h"
#include "matlane/v1/operators.pb.h"

namespace matlane {

inline void PutBackArrays(google::protobuf::Message& message, const std::vector<Buffer>& arrays) {
  if (message.GetDescriptor() == v1::DenseTensor::descriptor()) {
    auto& array = static_cast<v1::DenseTensor&>(message);
    if (array.offset() == 0) return;
    const auto bytes = arrays.at(array.offset() - 1).as<const char>();
    array.set_data(std::string(bytes.begin(), bytes.end()));
    return array.clear_offset();
  }
  std::vector<const google::protobuf::FieldDescriptor*> fields;
  message.GetReflection()->ListFields(message, &fields);
  for (const auto* field : fields) {
    if (field->message_type() == nullptr || field->is_repeated()) continue;
    PutBackArrays(*message.GetReflection()->MutableMessage(&message, field), arrays);
  }
}

inline void PutBackOperands(v1::RunProgramRequest& request, const std::vector<Buffer>& arrays) {
  for (v1::Operand& input : *request.mutable_inputs()) PutBackArrays(input, arrays);
}

inline void PutBackOperands(v1::GemmRequest& request, const std::vector<Buffer>& arrays) {
  PutBackArrays(request, arrays);
}

}  // namespace matlane

#endif  // MATLANE_TESTS_PROTO_PUT_BACK_H_
