#ifndef MATLANE_SERVER_CALL_PARSE_WITHIN_H_
#define MATLANE_SERVER_CALL_PARSE_WITHIN_H_

#include <algorithm>
#include <cstdint>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "base/status.h"
#include "server/call/resources.h"

namespace matlane::server {

// Parses a message whose `size` bytes `memory` covers, growing that by what parsing takes. It never
// shrinks below `least_bytes`. `cost` is as ParseCost, and `parse` lets go of the bytes.
inline absl::Status ParseWithin(MemoryBudget::Reservation& memory, int64_t size,
                                int64_t least_bytes,
                                absl::FunctionRef<absl::StatusOr<int64_t>()> cost,
                                absl::FunctionRef<absl::Status()> parse) {
  ASSIGN_OR_RETURN(const int64_t objects, size > kInlineBytes ? cost() : 0);
  RETURN_IF_ERROR(
      memory.Resize(std::max(least_bytes, kCallOverheadBytes + kParsingCopies * size + objects)));
  absl::Status status = parse();
  memory.ShrinkTo(std::max(least_bytes, kCallOverheadBytes + size + objects));
  return status;
}

}  // namespace matlane::server

#endif  // MATLANE_SERVER_CALL_PARSE_WITHIN_H_
