#ifndef MATLANE_GRAPH_PASSES_PLACE_H_
#define MATLANE_GRAPH_PASSES_PLACE_H_

#include "graph/kernel_names.h"

namespace matlane::graph {

// Puts all the scratch values into one, which has no memory yet. Values that are never live
// together share their place. The work then allows no more fusion.
void Place(Work& work);

}  // namespace matlane::graph

#endif  // MATLANE_GRAPH_PASSES_PLACE_H_
