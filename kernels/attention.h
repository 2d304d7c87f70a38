// The attention primitives. kernels/primitives.h has the rules that they share with the others.

#ifndef MATLANE_KERNELS_ATTENTION_H_
#define MATLANE_KERNELS_ATTENTION_H_

#include <cstdint>
#include <memory>
#include <optional>

#include "kernels/pattern.h"
#include "kernels/views.h"

namespace matlane::kernels {

// y = softmax(score at the pattern's positions) v, without storing the scores.
//
// q and k are contiguous [batch, tokens, heads, depth], and v and y [batch, tokens, heads,
// value_depth]. The pattern has 1, `batch` or batch * heads members. A key whose byte in key_keep
// [batch, keys] is 0 takes no part, whatever its k and v hold. A query with no key gives zeros.
struct Attention {
  std::shared_ptr<const Pattern> pattern;
  int64_t batch = 1;
  int64_t heads = 1;
  int64_t depth = 0;
  int64_t value_depth = 0;
  DType dtype = DType::kFloat32;
  InputRef q;
  InputRef k;
  InputRef v;
  Ref<const uint8_t> key_keep;
  OutputRef y;
  double scale = 1;

  // The rest is for a graph: a batch of 1, and a pattern of one member without blocks, whose column
  // ids are in any order and may repeat. Each entry is an edge. Any of the operands may be absent.
  bool graph = false;
  // The score is weight . leaky_relu(q + k + edge_k) + bias, not scale * q . (k + edge_k) + bias.
  bool additive = false;
  double negative_slope = 0;
  // [heads, depth], in the arithmetic's dtype. All ones if it is absent.
  InputRef weight;
  // Each entry's row in the next three, and in dropout's positions. Its own number if absent.
  Ref<const int32_t> edge_ids;
  // In the arithmetic's dtype: [edges, heads], or [edges] if the heads share it.
  InputRef bias;
  bool shared_bias = false;
  // [edges, heads, depth] and [edges, heads, value_depth]. edge_v is added to v.
  InputRef edge_k;
  InputRef edge_v;
  // Of the softmax's weights [edges, heads], as in Dropout.
  double dropout = 0;
  Ref<const int64_t> seed;

  // The member of the pattern that a head uses.
  int64_t MemberOf(int64_t b, int64_t head) const {
    return pattern->members == 1 ? 0 : pattern->members == batch ? b : b * heads + head;
  }
};

// The two steps of attention's backward pass, which compute the weights again instead of reading
// them. The first goes by queries, and leaves each one's statistics for the second.
enum class BackwardPass { kQueries, kKeys };

// Gradients have their operands' shapes and dtype. One that is absent is not wanted.
struct AttentionGrad {
  // For each query and head: the largest score, the sum of exp(score - largest), and g . y. Those
  // of a query with no key mean nothing.
  static constexpr int kStatistics = 3;

  BackwardPass pass = BackwardPass::kQueries;
  // Its y is absent. For the keys' pass, its pattern is transposed, and edge_ids follow that.
  Attention forward;
  // y's gradient.
  InputRef g;
  // What the queries' pass always writes and the keys' pass reads, in the arithmetic's dtype.
  OutputRef statistics_out;
  InputRef statistics;
  // The queries' pass writes these. dweight_parts is [parts, heads, depth], still to be summed,
  // with a part for every so many queries. dbias is [edges, heads], even if the bias is shared.
  OutputRef dq;
  OutputRef dweight_parts;
  int64_t queries_per_part = 1;
  OutputRef dbias;
  OutputRef dedge_k;
  OutputRef dedge_v;
  // The keys' pass writes these.
  OutputRef dk;
  OutputRef dv;
};

// y = softmax(scale * q k^T + bias) v, without storing the scores. A query with no key gives zeros.
//
// q is [batch, queries, heads * depth], k [batch, keys, kv_heads * depth] and v [batch, keys,
// kv_heads * value_depth], each with a column stride of 1. y is contiguous. Head h reads the keys
// of head h / (heads / kv_heads). Query i's own key is i + keys - queries.
struct DenseAttention {
  int64_t batch = 1;
  int64_t queries = 0;
  int64_t keys = 0;
  int64_t heads = 1;
  int64_t kv_heads = 1;
  int64_t depth = 0;
  int64_t value_depth = 0;
  MatrixView q;
  MatrixView k;
  MatrixView v;
  OutputRef y;
  double scale = 1;
  // A query sees no key after its own.
  bool causal = false;
  // A query sees only keys that are fewer than so many places from its own.
  std::optional<int64_t> window;
  // If present: sequences + 1 offsets that cut each member's tokens into sequences which attend
  // only to themselves. queries then equals keys. The host reads them too, so no step may compute
  // them.
  int64_t sequences = 0;
  Ref<const int64_t> offsets;
  // Optional, over [batch, heads, queries, keys]: floats to add, or bools that keep. A key that
  // false or -inf excludes takes no part, whatever its k and v hold.
  StridedView bias;
};

// Gradients are contiguous, in q's dtype. One that is absent is not wanted.
struct DenseAttentionGrad {
  BackwardPass pass = BackwardPass::kQueries;
  // Its y is absent.
  DenseAttention forward;
  // y's gradient, contiguous.
  InputRef g;
  // What the queries' pass writes and the keys' pass reads, in the arithmetic's dtype.
  OutputRef statistics_out;
  InputRef statistics;
  // The queries' pass writes these. dscores is [batch, heads, queries, keys], for a bias's
  // gradient.
  OutputRef dq;
  OutputRef dscores;
  // The keys' pass writes these.
  OutputRef dk;
  OutputRef dv;
};

}  // namespace matlane::kernels

#endif  // MATLANE_KERNELS_ATTENTION_H_
