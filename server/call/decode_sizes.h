// A program's symbolic sizes, and the fields of its steps that they fill.

#ifndef MATLANE_SERVER_CALL_DECODE_SIZES_H_
#define MATLANE_SERVER_CALL_DECODE_SIZES_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "graph/symbolic_sizes.h"
#include "matlane/v1/operators.pb.h"

namespace matlane::server {

struct DecodedSizes {
  std::vector<graph::SymbolicSize> sizes;
  // For each step. They point into the request.
  std::vector<std::vector<const v1::SizeUse*>> uses;
};

absl::StatusOr<DecodedSizes> DecodeSizes(const v1::RunProgramRequest& request, int inputs);

// One integer of a step's request.
class SizeSlot {
 public:
  static absl::StatusOr<SizeSlot> Of(const v1::SizeUse& use,
                                     const google::protobuf::Message& request);

  // `request` is a copy of the one that it was made for.
  void Fill(google::protobuf::Message& request, int64_t size) const;

 private:
  SizeSlot(const google::protobuf::FieldDescriptor* field, int entry)
      : field_(field), entry_(entry) {}

  const google::protobuf::FieldDescriptor* field_;
  int entry_;
};

}  // namespace matlane::server

#endif  // MATLANE_SERVER_CALL_DECODE_SIZES_H_
