#ifndef MATLANE_SERVER_CALL_H_
#define MATLANE_SERVER_CALL_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/ops/plan.h"
#include "server/queue/job.h"
#include "server/queue/memory_budget.h"

namespace matlane::server {

// A decoded request.
struct PlannedCall {
  kernels::Plan plan;
  // What its operands take in memory, which for number lists is more than on the wire.
  int64_t operand_bytes = 0;
};

struct CallStats {
  double queue_seconds = 0;
  double compute_seconds = 0;
  int batch_size = 0;
};

// One operator call on its way through the pipeline. A transport derives from it.
class Call : public Job {
 public:
  Call(int op, MemoryBudget& budget) : op(op), memory(budget) {}
  virtual ~Call() = default;

  // Reads the request, and then calls the pipeline's Submit or Refuse. Must not block.
  virtual void StartReading() = 0;

  // Parses the request and lets go of its bytes. Sets `priority`, and work's options.
  virtual absl::StatusOr<PlannedCall> Decode() = 0;

  // Called exactly once, on any thread. The pipeline does not touch the call afterwards.
  virtual void Respond(kernels::Results results) = 0;

  // The operator's index.
  const int op;
  MemoryBudget::Reservation memory;
  kernels::Work work;
  CallStats stats;

 private:
  friend class Pipeline;

  bool reading_unsized_ = false;
  std::vector<Tensor> results_;
  int64_t result_bytes_ = 0;
};

}  // namespace matlane::server

#endif  // MATLANE_SERVER_CALL_H_
