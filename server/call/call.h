#ifndef MATLANE_SERVER_CALL_CALL_H_
#define MATLANE_SERVER_CALL_CALL_H_

#include <algorithm>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "graph/plan.h"
#include "proto/lane.h"
#include "server/call/lane_memory.h"
#include "server/call/program_call.h"
#include "server/call/resources.h"
#include "server/queue/job.h"

namespace matlane::server {

// A sparse operand whose indices a result may share.
struct OperandPattern {
  std::string name;
  SparseTensor tensor;
  // Whether the caller has its indices, and so does not want them back.
  bool known = false;
};

// A decoded request.
struct PlannedCall {
  // How much the host must do to prepare it, in rising order.
  enum class Preparation {
    // Its graph was in the cache.
    kNone,
    // Dense operands need only memory.
    kLight,
    // Sparse ones may need sorting or transposing.
    kUnknown,
    // It reads and rearranges every element.
    kHeavy,
  };
  Preparation preparation = Preparation::kLight;
  // What its own operands take in memory, which for lists is more than on the wire. After a part of
  // a single operator, what that has left for the next.
  int64_t operand_bytes = 0;
  // The size of the resident ones, which are paid for.
  int64_t resident_bytes = 0;
  // The part of that which are integers, or have indices that are not known to be canonical.
  int64_t unchecked_bytes = 0;
  int sparse_operands = 0;
  // The sizes of those that were uploaded for this call alone, by their values' storage.
  std::map<const Storage*, int64_t> staged;
  // A single operator's; or, for a program, an empty one.
  graph::Plan plan;
  std::unique_ptr<ProgramCall> program;
  // Empty unless the call has omit_known_pattern.
  std::vector<OperandPattern> patterns;

  // Its next part, placed but not bound. `caller` is as for a Lowering.
  absl::StatusOr<graph::Graph> Lower(const kernels::DeviceInfo& device, const Reserve& reserve,
                                     Allocator* caller) const {
    if (program != nullptr) return program->Lower(device, reserve, caller);
    graph::Lowering lowering(reserve, caller);
    ASSIGN_OR_RETURN(graph::Graph graph, graph::Lower(plan, lowering));
    RETURN_IF_ERROR(Optimize(graph, device, reserve));
    return graph;
  }

  // Goes on to the part after `graph`, which is bound.
  void Advance(graph::Graph& graph) {
    if (program != nullptr) return program->run().Advance(std::move(graph.results));
    // The operands go with the plan, as far as they are not carried on.
    std::vector<Tensor> held = graph.results;
    for (const OperandPattern& operand : patterns) held.emplace_back(operand.tensor);
    operand_bytes = graph::CarriedBytes(held);
    graph::Advance(plan, graph);
  }

  // How much of its resident operands preparing may scan at a stretch, without asking for memory or
  // to go on. Two sparse operands' indices may be compared.
  int64_t scanned_bytes() const {
    if (preparation == Preparation::kNone) return 0;
    const bool simple =
        program == nullptr && preparation != Preparation::kHeavy && sparse_operands <= 1;
    return simple ? unchecked_bytes : resident_bytes;
  }

  // The host memory that it holds before a part is lowered.
  int64_t held_bytes() const {
    return SatAdd(kCallOverheadBytes, operand_bytes,
                  program != nullptr ? program->run().carried_bytes() : 0);
  }
};

// What the caller wants done with the results. See v1::CallOptions.
struct Delivery {
  bool Keeps(int result) const {
    return keep && (keep_only.empty() || std::ranges::binary_search(keep_only, result));
  }

  // Any results are to be kept: all, unless `keep_only` lists some, in rising order.
  bool keep = false;
  std::vector<int> keep_only;
  std::optional<int64_t> keep_above_bytes;
  bool as_numbers = false;
  bool expendable = false;
};

struct Result {
  Tensor tensor;
  // The operand that has its indices, if they are to be left out, and if they are not.
  std::string pattern_from;
  std::string pattern_same_as;
  // Set if it was kept.
  std::string handle;
};

struct CallStats {
  double queue_seconds = 0;
  double compute_seconds = 0;
  int batch_size = 0;
};

// One operator call or program on its way through the pipeline. A transport derives from it.
class Call : public Job {
 public:
  Call(int method, Caller caller, uint64_t request_id, MemoryBudget& budget)
      : method(method), caller(std::move(caller)), request_id(request_id), memory(budget) {
    team = this->caller.team->id;
  }
  virtual ~Call() = default;

  // Only after Pipeline::Receive. Reads the request, and then calls the pipeline's Submit or
  // Refuse. Must not block.
  virtual void StartReading() {}

  // Parses the request and lets go of its bytes. Sets `priority`, `program`, `delivery`,
  // `prepared_program`, `preloaded_program` and work's options.
  virtual absl::StatusOr<PlannedCall> Decode() = 0;

  // Called exactly once, on any thread. The pipeline does not touch the call afterwards.
  virtual void Respond(absl::StatusOr<std::vector<Result>> results) = 0;

  const int method;
  const Caller caller;
  const uint64_t request_id;
  MemoryBudget::Reservation memory;
  kernels::Work work;
  Delivery delivery;
  CallStats stats;
  // For the reply: the name under which the server has kept the steps that the request had.
  std::string prepared_program;
  // For the reply of a backward pass.
  std::vector<int32_t> steps_worth_saving;
  // The saved program that it runs, from when decoding has found that.
  std::shared_ptr<const PreloadedProgram> preloaded_program;

  // Until it is decoded: what was taken out of its request, as proto/lifted_arrays.h describes.
  std::vector<Buffer> lifted_arrays;

  // Only for a call that may use its lane's memories, which outlive it.
  LaneMemory* lane_memory = nullptr;
  // Until it is decoded: the part of the operand memory that it says it uses.
  Buffer shared_operands;
  // Whether decoding may copy them, and so take long.
  bool copies_shared_operands = false;
  // Set once its results are to go into the result memory.
  std::optional<SharedWriter> shared_results;

 private:
  friend class Pipeline;
  friend class Preparer;

  bool reading_unsized_ = false;
  HostWork::Slot host_slot_;
  // The sum of PlannedCall::staged.
  int64_t staged_bytes_ = 0;
  // Held while there are parts left to lower.
  std::optional<PlannedCall> planned_;
  std::vector<Result> results_;
  // Those of them that are to be kept, with their places.
  std::vector<std::pair<size_t, Resident>> kept_;
  int64_t reply_bytes_ = 0;
  // The part of its work's values that goes when it ends.
  int64_t freed_bytes_ = 0;
};

}  // namespace matlane::server

#endif  // MATLANE_SERVER_CALL_CALL_H_
