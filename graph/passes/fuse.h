#ifndef MATLANE_GRAPH_PASSES_FUSE_H_
#define MATLANE_GRAPH_PASSES_FUSE_H_

#include "graph/kernel_names.h"

namespace matlane::graph {

// Removes scratch values, in time linear in the steps:
// - A step whose results nobody reads goes.
// - A reader that takes strides reads what a copy would have copied, such as a transpose.
// - A map joins the map or the product before it, if it alone reads that one's result.
// Every rounding stays where it was. Each value must be fully written before it is read.
void Fuse(Work& work);

}  // namespace matlane::graph

#endif  // MATLANE_GRAPH_PASSES_FUSE_H_
