// A program's optimised graph, kept for later runs on inputs like those it was made for.

#ifndef MATLANE_GRAPH_GRAPH_TEMPLATE_H_
#define MATLANE_GRAPH_GRAPH_TEMPLATE_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "graph/graph.h"

namespace matlane::graph {

// The inputs' layouts, dtypes and shapes, which are resident, and which share memory. Inputs with
// different signatures never share a template.
std::string SignatureOf(std::span<const Tensor> inputs);

// It keeps no resident memory alive, and never changes. Thread-safe.
class GraphTemplate {
 public:
  // `graph` is a whole program, placed but not bound. `inspected` is from its Lowering. Null if it
  // depends on too many bytes that are not resident.
  static std::unique_ptr<const GraphTemplate> Of(const Graph& graph, std::span<const Tensor> inputs,
                                                 std::span<const BufferId> inspected);

  // The graph for inputs with the same signature. Empty if one whose elements it depends on is
  // another, or something that it derived from a resident tensor has been dropped.
  std::optional<Graph> Instantiate(std::span<const Tensor> inputs) const;

  // The host memory that it holds, and that each instance does.
  int64_t bytes() const { return graph_bytes_ + data_bytes_; }
  int64_t graph_bytes() const { return graph_bytes_; }

 private:
  // An array of an input.
  struct Slot {
    int input;
    int array;
  };
  // Where a run finds a buffer: among its inputs, with a resident tensor, or here.
  using Source = std::variant<Slot, std::weak_ptr<Storage>, Buffer>;
  class Builder;

  static std::optional<Buffer> Resolve(const Source& source, std::span<const Tensor> inputs);

  // Without its inputs' buffers, its results' and its resident patterns.
  Graph graph_;
  std::vector<Source> input_sources_;
  // For each array of each result in turn.
  std::vector<Source> result_sources_;
  // By their place among all the steps' patterns.
  std::vector<std::pair<size_t, std::weak_ptr<const Pattern>>> resident_patterns_;
  // What these arrays must be: the same resident buffer, or the same bytes.
  std::vector<std::pair<Slot, Source>> conditions_;
  int64_t graph_bytes_ = 0;
  int64_t data_bytes_ = 0;
};

}  // namespace matlane::graph

#endif  // MATLANE_GRAPH_GRAPH_TEMPLATE_H_
