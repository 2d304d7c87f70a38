#ifndef MATLANE_KERNELS_CPU_PANEL_ROW_H_
#define MATLANE_KERNELS_CPU_PANEL_ROW_H_

#include <algorithm>
#include <cstdint>

#include "kernels/cpu/simd/sparse_rows.h"

namespace matlane::kernels::cpu {

// Any one row of a panel without gaps, for kernels that take only batches and read no column ahead
// unless they prefetch.
class PanelRow {
 public:
  explicit PanelRow(const Panel& panel) : offsets_{0, panel.cols} {
    std::copy_n(panel.columns, panel.cols, columns_);
  }

  RowBatch batch() const { return {1, offsets_, columns_}; }

 private:
  int64_t offsets_[2];
  int32_t columns_[Panel::kMaxColumns];
};

}  // namespace matlane::kernels::cpu

#endif  // MATLANE_KERNELS_CPU_PANEL_ROW_H_
