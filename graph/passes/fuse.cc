#include "graph/passes/fuse.h"

#include <algorithm>
#include <array>
#include <optional>
#include <utility>
#include <vector>

#include "graph/passes/map_axes.h"

namespace matlane::graph {
namespace {

using kernels::kIsWritten, kernels::kMaxLinks;

// Members, rows and columns.
using MatrixShape = std::array<int64_t, 3>;

bool IsPredicate(const Link<StridedView>& link) { return InfoOf(link.function).predicate(); }

// Whether a map gives the same as part of a chain that is computed in `arithmetic`, if that chain
// holds its input exactly.
bool CanRunIn(DType arithmetic, const Map& map) {
  if (map.chain.empty()) {
    return map.y.dtype == DType::kBool || map.y.dtype == arithmetic ||
           (IsFloat(map.y.dtype) && IsFloat(arithmetic));
  }
  bool logical = std::ranges::all_of(map.chain, IsPredicate);
  map.ForEachDType([&](DType dtype) { logical = logical && dtype == DType::kBool; });
  return logical || map.arithmetic() == arithmetic;
}

// Whether such a chain holds what the map would store, once RoundTo has ended it.
bool CanHoldResultIn(DType arithmetic, const Map& map) {
  if (map.y.dtype == DType::kBool) return !map.chain.empty() && IsPredicate(map.chain.back());
  if (!IsHalf(map.y.dtype)) return map.y.dtype == arithmetic;
  // A cast of a wide integer would round twice.
  return arithmetic == DType::kFloat32 &&
         (!map.chain.empty() || IsFloat(map.a.dtype) || SizeOf(map.a.dtype) == 1);
}

// Makes the first link's argument at `position` the one that starts the chain, or undoes that.
void Exchange(Map& map, int position) {
  if (position == 0) return;
  Link<StridedView>& link = map.chain.front();
  std::swap(map.a, position == 1 ? link.operand : link.third);
  link.position = position - link.position;
}

// Ends a chain as storing its result would.
template <typename View>
void RoundTo(DType dtype, Chain<View>& chain) {
  if (dtype == DType::kFloat16) chain.push_back({MapFunction::kRoundToFloat16});
  if (dtype == DType::kBFloat16) chain.push_back({MapFunction::kRoundToBFloat16});
}

bool HasRoom(size_t earlier_links, const Map& map) {
  return earlier_links + 1 + map.chain.size() <= kMaxLinks;
}

std::optional<Walk> WalkOf(const Map& writer, const Map& reader, const StridedView& view) {
  return Walk::Of(writer, std::span(reader.shape).first(reader.rank), view.strides,
                  view.data.offset / SizeOf(view.dtype));
}

void SplitAxes(Map& map, const Walk& walk) {
  ForEachInput(map, [&](StridedView& input) { input.strides = walk.Split(input.strides); });
  map.y.strides = walk.Split(map.y.strides);
  map.rank = walk.rank();
  map.shape = walk.shape();
}

// Empty unless the view is a batch of matrices in the writer's operands too.
std::optional<Walk> MatrixWalk(const Map& writer, const MatrixShape& shape,
                               const MatrixView& view) {
  const MatrixShape strides = {view.batch_stride, view.row_stride, view.col_stride};
  std::optional<Walk> walk =
      Walk::Of(writer, shape, strides, view.data.offset / SizeOf(view.dtype));
  return walk && walk->rank() == std::ssize(shape) ? walk : std::nullopt;
}

MatrixView AsMatrices(const StridedView& view) {
  return {view.data, view.dtype, view.strides[1], view.strides[2], view.strides[0]};
}

// A step that writes one contiguous batch of matrices, and can apply a chain to it.
struct Product {
  static std::optional<Product> Of(Step& step) {
    if (auto* op = std::get_if<Spmm>(&step)) {
      const MatrixShape shape = {op->count, op->pattern->rows * op->pattern->block_rows, op->width};
      return Product{shape, op->b.dtype, op->y, op->chain};
    }
    auto* gemm = std::get_if<Gemm>(&step);
    if (gemm == nullptr || gemm->groups.size() != 1) return std::nullopt;
    GemmGroup& g = gemm->groups.front();
    if (g.y.row_stride != g.n || (g.count > 1 && g.y.batch_stride != g.m * g.n))
      return std::nullopt;
    return Product{{g.count, g.m, g.n}, g.y.dtype, g.y.data, g.chain};
  }

  MatrixShape shape;
  DType dtype;
  OutputRef& y;
  Chain<MatrixView>& chain;
};

class Fusion {
 public:
  explicit Fusion(Work& work)
      : work_(work), uses_(work.scratch.size()), dropped_(work.steps.size()) {}

  void Run() && {
    const int steps = static_cast<int>(work_.steps.size());
    for (int i = 0; i < steps; ++i) CountUses(i);
    for (int i = steps - 1; i >= 0; --i) {
      if (IsUnused(i)) {
        Drop(i);
      } else if (auto* op = std::get_if<AttentionGrad>(&work_.steps[i])) {
        ForgetUnread({&op->dq, &op->dweight_parts, &op->dbias, &op->dedge_k, &op->dedge_v, &op->dk,
                      &op->dv});
      }
    }
    for (int i = 0; i < steps; ++i) {
      if (dropped_[i]) continue;
      std::visit([&](auto& op) { ReadThroughCopies(op); }, work_.steps[i]);
      while (JoinWriter(i)) {
      }
    }
    RemoveDropped();
  }

 private:
  struct Uses {
    int writer = -1;
    int writes = 0;
    int reads = 0;
  };

  // Null unless it is scratch, which is all that may vanish.
  Uses* UsesOf(const InputRef& ref) {
    return ref.value.role == ValueId::Role::kScratch ? &uses_[ref.value.index] : nullptr;
  }

  void CountUses(int step) {
    ForEachRef(work_.steps[step], [&](auto& ref) {
      Uses* uses = UsesOf(ref);
      if (uses == nullptr) return;
      ++(kIsWritten<decltype(ref)> ? uses->writes : uses->reads);
      if (kIsWritten<decltype(ref)>) uses->writer = step;
    });
  }

  bool IsUnused(int step) {
    bool unused = true;
    ForEachRef(work_.steps[step], [&](auto& ref) {
      if (kIsWritten<decltype(ref)>)
        unused = unused && UsesOf(ref) != nullptr && UsesOf(ref)->reads == 0;
    });
    return unused;
  }

  // For results that a step computes only if they are present.
  void ForgetUnread(std::initializer_list<OutputRef*> results) {
    for (OutputRef* result : results) {
      if (const Uses* uses = UsesOf(*result); uses != nullptr && uses->reads == 0)
        *result = nullptr;
    }
  }

  void Drop(int step) {
    dropped_[step] = true;
    ForEachRef(work_.steps[step], [&](auto& ref) {
      if (Uses* uses = UsesOf(ref); uses != nullptr && !kIsWritten<decltype(ref)>) --uses->reads;
    });
  }

  void RemoveDropped() {
    size_t kept = 0;
    for (size_t i = 0; i < work_.steps.size(); ++i) {
      if (dropped_[i]) continue;
      if (kept != i) work_.steps[kept] = std::move(work_.steps[i]);
      if (!work_.origins.empty()) work_.origins[kept] = work_.origins[i];
      ++kept;
    }
    work_.steps.resize(kept);
    if (!work_.origins.empty()) work_.origins.resize(kept);
  }

  // The one map that writes all of a scratch value, or null.
  const Map* MapBehind(const InputRef& ref) {
    const Uses* uses = UsesOf(ref);
    if (uses == nullptr || uses->writes != 1) return nullptr;
    const Map* map = std::get_if<Map>(&work_.steps[uses->writer]);
    return map != nullptr && WritesCompactly(*map) ? map : nullptr;
  }

  const Map* CopyBehind(const InputRef& ref) {
    const Map* map = MapBehind(ref);
    return map != nullptr && map->chain.empty() && map->a.dtype == map->y.dtype ? map : nullptr;
  }

  // Moves one read from a copy to its source.
  void CountReadOfSource(const InputRef& copy, const InputRef& source) {
    if (Uses* uses = UsesOf(source)) ++uses->reads;
    if (--UsesOf(copy)->reads == 0) Drop(UsesOf(copy)->writer);
  }

  void ReadThroughCopies(Map& map) {
    ForEachInput(map, [&](StridedView& input) {
      const Map* copy = CopyBehind(input.data);
      const std::optional<Walk> walk = copy != nullptr ? WalkOf(*copy, map, input) : std::nullopt;
      if (!walk) return;
      CountReadOfSource(input.data, copy->a.data);
      SplitAxes(map, *walk);
      input = walk->Through(copy->a);
      Collapse(map);
    });
  }

  // What a primitive demands of a matrix operand's strides.
  enum class Demand { kNone, kContiguousLines, kContiguousRows };

  void ReadThroughCopy(MatrixView& view, const MatrixShape& shape, Demand demand) {
    const Map* copy = CopyBehind(view.data);
    const std::optional<Walk> walk =
        copy != nullptr ? MatrixWalk(*copy, shape, view) : std::nullopt;
    if (!walk) return;
    MatrixView source = AsMatrices(walk->Through(copy->a));
    // A stride that is never taken may be whatever suits.
    if (shape[2] == 1) source.col_stride = 1;
    if (shape[1] == 1) source.row_stride = source.col_stride == 1 ? shape[2] : 1;
    const bool suits = demand == Demand::kNone || source.col_stride == 1 ||
                       (demand == Demand::kContiguousLines && source.row_stride == 1);
    if (!suits) return;
    CountReadOfSource(view.data, source.data);
    view = source;
  }

  void ReadThroughCopies(Gemm& gemm) {
    for (GemmGroup& g : gemm.groups) {
      ReadThroughCopy(g.a, {g.count, g.m, g.k}, Demand::kContiguousLines);
      ReadThroughCopy(g.b, {g.count, g.k, g.n}, Demand::kContiguousLines);
      ReadThroughCopy(g.c, {g.count, g.m, g.n}, Demand::kNone);
    }
  }

  void ReadThroughCopies(Sddmm& op) {
    const Pattern& p = *op.pattern;
    ReadThroughCopy(op.a, {op.count, p.rows * p.block_rows, op.width}, Demand::kContiguousRows);
    ReadThroughCopy(op.b, {op.count, p.cols * p.block_cols, op.width}, Demand::kContiguousRows);
  }

  void ReadThroughCopies(Spmm& op) {
    const Pattern& p = *op.pattern;
    ReadThroughCopy(op.b, {op.count, p.cols * p.block_cols, op.width}, Demand::kContiguousRows);
    ReadThroughCopy(op.c, {op.count, p.rows * p.block_rows, op.width}, Demand::kNone);
  }

  void ReadThroughCopies(DenseAttention& op) {
    const auto read = [&](MatrixView& view, int64_t tokens, int64_t width) {
      ReadThroughCopy(view, {op.batch, tokens, width}, Demand::kContiguousRows);
    };
    read(op.q, op.queries, op.heads * op.depth);
    read(op.k, op.keys, op.kv_heads * op.depth);
    read(op.v, op.keys, op.kv_heads * op.value_depth);
  }

  void ReadThroughCopies(DenseAttentionGrad& op) { ReadThroughCopies(op.forward); }

  // The other primitives take no strides.
  void ReadThroughCopies(auto& /*op*/) {}

  // Makes a map and the step that computes an operand of its first link one step, in the map's
  // place.
  bool JoinWriter(int step) {
    Map* map = std::get_if<Map>(&work_.steps[step]);
    if (map == nullptr) return false;
    const bool may_exchange = !map->chain.empty() && map->chain.front().position == 0;
    const int last = may_exchange ? static_cast<int>(InfoOf(map->chain[0].function).operands) : 0;
    for (const auto join : {&Fusion::JoinProduct, &Fusion::JoinMap}) {
      for (int position = 0; position <= last; ++position) {
        Exchange(*map, position);
        if ((this->*join)(step, *map)) return true;
        Exchange(*map, position);
      }
    }
    return false;
  }

  // The step that writes a value which only this Ref reads, or -1.
  int PrivateWriter(const InputRef& ref) {
    const Uses* uses = UsesOf(ref);
    return uses != nullptr && uses->writes == 1 && uses->reads == 1 ? uses->writer : -1;
  }

  bool JoinMap(int /*step*/, Map& map) {
    const int position = PrivateWriter(map.a.data);
    const Map* writer = position < 0 ? nullptr : MapBehind(map.a.data);
    // A broadcast result would be computed again for each use.
    if (writer == nullptr || !HasRoom(writer->chain.size(), map) ||
        ElementCount(map) > ElementCount(*writer)) {
      return false;
    }
    const std::optional<Walk> walk = WalkOf(*writer, map, map.a);
    if (!walk) return false;
    Map joined = *writer;
    ForEachInput(joined, [&](StridedView& input) { input = walk->Through(input); });
    RoundTo(writer->y.dtype, joined.chain);
    Map reader = map;
    SplitAxes(reader, *walk);
    joined.chain.insert(joined.chain.end(), reader.chain.begin(), reader.chain.end());
    joined.rank = reader.rank;
    joined.shape = reader.shape;
    joined.y = reader.y;
    const DType arithmetic = joined.arithmetic();
    // Without a chain it would be one cast, which takes an integer exactly.
    if (!CanRunIn(arithmetic, *writer) || !CanHoldResultIn(arithmetic, *writer) ||
        !CanRunIn(arithmetic, map) || (joined.chain.empty() && !IsFloat(joined.a.dtype))) {
      return false;
    }
    map = std::move(joined);
    Collapse(map);
    dropped_[position] = true;
    return true;
  }

  bool JoinProduct(int step, Map& map) {
    const int position = PrivateWriter(map.a.data);
    const std::optional<Product> product =
        position < 0 ? std::nullopt : Product::Of(work_.steps[position]);
    if (!product || !IsFloat(product->dtype) || product->dtype != map.y.dtype ||
        (map.arithmetic() == DType::kFloat64) != (product->dtype == DType::kFloat64) ||
        !HasRoom(product->chain.size(), map)) {
      return false;
    }
    const auto [members, rows, cols] = product->shape;
    const bool in_place =
        WritesCompactly(map) && map.a.data.offset == 0 &&
        ElementCount(map) == members * rows * cols &&
        std::equal(&map.a.strides[0], &map.a.strides[0] + map.rank, map.y.strides.begin());
    const std::optional<Walk> walk =
        in_place ? MatrixWalk(map, product->shape, {nullptr, map.y.dtype, cols, 1, rows * cols})
                 : std::nullopt;
    if (!walk) return false;
    RoundTo(product->dtype, product->chain);
    for (const Link<StridedView>& link : map.chain) {
      product->chain.push_back({link.function, link.parameter,
                                AsMatrices(walk->Through(link.operand)),
                                AsMatrices(walk->Through(link.third)), link.position});
    }
    product->y = map.y.data;
    work_.steps[step] = std::move(work_.steps[position]);
    dropped_[position] = true;
    return true;
  }

  Work& work_;
  // Of each scratch value.
  std::vector<Uses> uses_;
  std::vector<bool> dropped_;
};

}  // namespace

void Fuse(Work& work) {
  if (work.steps.size() > 1) Fusion(work).Run();
}

}  // namespace matlane::graph
