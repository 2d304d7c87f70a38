#ifndef MATLANE_GRAPH_LOWERING_H_
#define MATLANE_GRAPH_LOWERING_H_

#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "base/status.h"
#include "graph/graph.h"
#include "tensor/sparse_convert.h"

namespace matlane::graph {

// A type that Lowering::Derived can keep has such a function, for each of its buffers.
inline absl::Status MakeResident(Allocator& allocator, Buffer& buffer,
                                 Readers readers = Readers::kKernels) {
  ASSIGN_OR_RETURN(buffer, allocator.MakeResident(buffer, readers));
  return absl::OkStatus();
}

// Who pays for what a caller derives from a resident buffer. `caller` may be null.
inline Allocator& PayerFor(const Storage& anchor, Allocator* caller) {
  return caller == nullptr || anchor.allocator()->communal() ? *anchor.allocator() : *caller;
}

// Builds one graph. It allocates none of the values that steps compute.
class Lowering {
 public:
  // `reserve` must outlive it. `caller` pays for what is derived from resident buffers.
  explicit Lowering(const Reserve& reserve, Allocator* caller = nullptr)
      : reserve_(reserve), caller_(caller) {}

  // To be asked before allocating host memory.
  const Reserve& reserve() const { return reserve_; }

  // A new value, for steps to fill. They must all do so before any reads it.
  absl::StatusOr<DenseTensor> NewTensor(DType dtype, Shape shape);

  // How a step names a buffer. One that steps do not fill becomes an input.
  OutputRef RefTo(const Buffer& buffer);
  OutputRef RefTo(const DenseTensor& tensor) { return RefTo(tensor.buffer()); }

  void Add(Step step) { graph_.work.steps.push_back(std::move(step)); }

  // The tensor with elements that the host may read. Only through these may it read a dense operand
  // or a sparse one's values, which may be on the device alone, or exposed. If steps of this graph
  // are to compute them, it fails, and blocked() turns true.
  absl::StatusOr<DenseTensor> OnHost(const DenseTensor& tensor);
  absl::StatusOr<Tensor> OnHost(const Tensor& tensor);
  bool blocked() const { return blocked_; }

  // For an operator whose result's size depends on what its steps compute: its `lower` returns
  // this. Once the steps so far have run, `then` goes on with `tensors`, and may read them on the
  // host. Any operand that it needs must be among them, since a captured one may never get its
  // elements. So must the host memory that it holds, which is otherwise not paid for.
  Results Continue(std::vector<Tensor> tensors, Continuation then) {
    then_ = std::move(then);
    return tensors;
  }
  // Lets a single call that continues be refused now, if results of this size cannot be delivered.
  void ExpectResultBytes(int64_t least) { graph_.least_result_bytes = least; }
  // Null unless the operator that was just lowered continues.
  Continuation TakeContinuation() { return std::exchange(then_, nullptr); }

  // A `fault` for a Gather that reads `rows` rows, which fails the call if it reports an index.
  OutputRef NewIndexCheck(std::string operand, int64_t rows);

  // What `make` gives, from the anchor's memory if it can be. It is made every time if the anchor
  // is null, or the caller's budget has no room to keep it.
  template <typename T, typename Make>
  absl::StatusOr<T> Derived(Storage* anchor, const DerivedKey& key, Make make);

  // The buffers whose elements the graph may depend on, not counting index arrays.
  const std::vector<BufferId>& inspected() const { return inspected_; }

  // Gives `origin` to the steps that were added since the last call, and returns how many they are.
  // `label` starts the errors of their index checks.
  int64_t CloseOrigin(int32_t origin, const std::string& label);

  // Whether one of the steps that have no origin yet reads or writes the buffer.
  bool NamedSinceLastOrigin(const Buffer& buffer) const;

  // Once only. The results' values become the outputs. If it is blocked, the steps that have no
  // origin yet are dropped.
  Graph Finish(std::vector<Tensor> results);

 private:
  struct NamedValue {
    ValueId id;
    // How many origins had been closed when a step last named it.
    int32_t named_at;
  };

  const Reserve& reserve_;
  Allocator* const caller_;
  Graph graph_;
  absl::flat_hash_map<BufferId, NamedValue> values_;
  int32_t closed_origins_ = 0;
  std::vector<BufferId> inspected_;
  bool blocked_ = false;
  Continuation then_;
  size_t closed_checks_ = 0;
};

template <typename T, typename Make>
absl::StatusOr<T> Lowering::Derived(Storage* anchor, const DerivedKey& key, Make make) {
  if (anchor == nullptr) return make();
  inspected_.push_back(IdentityOf(anchor->buffer()));
  if (const std::shared_ptr<const T> known = anchor->Recall<T>(key)) return *known;
  ASSIGN_OR_RETURN(T made, make());
  T resident = made;
  Allocator& payer = PayerFor(*anchor, caller_);
  if (!MakeResident(payer, resident).ok()) return made;
  const std::shared_ptr<const T> kept = anchor->Remember(key, std::move(resident));
  if (&payer != anchor->allocator()) payer.MarkEvictable(anchor->weak_from_this(), key);
  return *kept;
}

// What is kept with a sparse tensor's indices. Null unless they are resident, and so canonical.
inline Storage* AnalysisOf(const SparseTensor& tensor) {
  const DenseTensor& lead =
      tensor.layout == Layout::kCoo ? tensor.indices : tensor.compressed_indices;
  Storage* storage = lead.buffer().storage();
  return storage != nullptr && storage->canonical_indices() ? storage : nullptr;
}

}  // namespace matlane::graph

#endif  // MATLANE_GRAPH_LOWERING_H_
