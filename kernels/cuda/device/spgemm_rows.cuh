#ifndef MATLANE_KERNELS_CUDA_DEVICE_SPGEMM_ROWS_CUH_
#define MATLANE_KERNELS_CUDA_DEVICE_SPGEMM_ROWS_CUH_

#include <cstdint>

#include "kernels/cuda/device/launch.cuh"
#include "kernels/cuda/device/spgemm_operand.cuh"

namespace matlane::kernels::cuda {

// A block for each row of the product, which it takes in windows of columns. A window has a slot in
// shared memory for each of its columns; or, if it is too wide for that, for each of its terms,
// sorted by column. The block adds one row of b at a time, so sums have a fixed order.
//
// Every thread takes every branch that holds a barrier.
class SpgemmRowsKernel {
 public:
  struct Shared {
    // A slot's sum, and later the bits of its rounded value.
    union Slot {
      double sum;
      int64_t bits;
    } slots[kSpgemmSlots];
    int32_t columns[kSpgemmSlots];
    bool filled[kSpgemmSlots];
    // The parts of b's rows that lie in the window, for so many of a's entries at a time.
    EntryRange runs[kBlockThreads];
    double weights[kBlockThreads];
    int64_t of_warps[kBlockThreads / kWarpLanes];
  };

  static __device__ __forceinline__ void Run(const SpgemmProblem& p, int64_t block) {
    SpgemmRowsKernel row(p, block);
    if (row.room_ > 0) row.Multiply();
    if (p.counts != nullptr && Thread() == 0) p.counts[block] = row.kept_;
    if (p.offsets == nullptr) return;
    for (int64_t i = row.kept_ + Thread(); i < row.room_; i += kBlockThreads) row.Write(i, {});
  }

 private:
  static constexpr int32_t kNoColumn = INT32_MAX;

  struct Scanned {
    // Of the threads before this one, and of all.
    int64_t before, total;
  };

  struct Entry {
    int32_t column;
    int64_t bits;
  };

  __device__ __forceinline__ SpgemmRowsKernel(const SpgemmProblem& p, int64_t line)
      : p_(p),
        shared_(SharedMemory<Shared>()),
        member_(line / p.member_rows),
        a_(RowOf(p.a, member_, line % p.member_rows)),
        first_(p.offsets != nullptr ? Read(p.offsets + line) : 0),
        room_(static_cast<int32_t>(p.offsets != nullptr ? Read(p.offsets + line + 1) - first_
                                                        : p.cols)) {}

  static __device__ __forceinline__ int Thread() { return static_cast<int>(threadIdx.x); }

  // Also a barrier.
  __device__ __forceinline__ Scanned Scan(int64_t value) {
    int64_t before = 0;
    for (int step = 1; step < kWarpLanes; step *= 2) {
      const int64_t other = __shfl_xor_sync(~0U, value, step);
      if ((Thread() & step) != 0) before += other;
      value += other;
    }
    if (Thread() % kWarpLanes == 0) shared_.of_warps[Thread() / kWarpLanes] = value;
    __syncthreads();
    int64_t total = 0;
    for (int warp = 0; warp < kBlockThreads / kWarpLanes; ++warp) {
      if (warp == Thread() / kWarpLanes) before += total;
      total += shared_.of_warps[warp];
    }
    __syncthreads();
    return {before, total};
  }

  __device__ __forceinline__ int32_t Least(int32_t value) {
    for (int step = 1; step < kWarpLanes; step *= 2) {
      const int32_t other = __shfl_xor_sync(~0U, value, step);
      if (other < value) value = other;
    }
    if (Thread() % kWarpLanes == 0) shared_.of_warps[Thread() / kWarpLanes] = value;
    __syncthreads();
    for (int warp = 0; warp < kBlockThreads / kWarpLanes; ++warp) {
      if (shared_.of_warps[warp] < value) value = static_cast<int32_t>(shared_.of_warps[warp]);
    }
    __syncthreads();
    return value;
  }

  // The row of b that goes with one of a's entries.
  __device__ __forceinline__ EntryRange RowOfB(int64_t entry) const {
    return entry < a_.end ? RowOf(p_.b, member_, Read(p_.a.columns + entry)) : EntryRange{0, 0};
  }

  __device__ __forceinline__ EntryRange InWindow(EntryRange row) const {
    const int64_t begin = FirstAtLeast(p_.b.columns, row, begin_);
    return {begin, FirstAtLeast(p_.b.columns, {begin, row.end}, int64_t{begin_} + width_)};
  }

  __device__ __forceinline__ bool dense() const { return width_ <= kSpgemmSlots; }

  // A window with too many terms is narrowed, and the one after a window with few is wider.
  __device__ __forceinline__ void Multiply() {
    width_ = static_cast<int32_t>(p_.cols);
    for (int32_t next = 0; next != kNoColumn;) {
      begin_ = next;
      next = kNoColumn;
      int64_t terms = 0;
      for (int64_t e = a_.begin + Thread(); e < a_.end; e += kBlockThreads) {
        const EntryRange row = RowOfB(e);
        const EntryRange run = InWindow(row);
        terms += run.size();
        const int32_t column = run.end < row.end ? Read(p_.b.columns + run.end) : kNoColumn;
        if (column < next) next = column;
      }
      terms = Scan(terms).total;
      if (!dense() && terms > kSpgemmSlots) {
        const int64_t narrower = int64_t{width_} * (kSpgemmSlots * 3 / 4) / terms;
        width_ = narrower > kSpgemmSlots ? static_cast<int32_t>(narrower) : kSpgemmSlots;
        next = begin_;
        continue;
      }
      next = Least(next);
      if (terms > 0) {
        slots_ = dense() ? width_ : static_cast<int>(terms);
        if (!dense()) ListColumns();
        AddTerms();
        Collect();
      }
      if (terms < kSpgemmSlots / 4 && width_ < p_.cols / 2) width_ *= 2;
    }
  }

  // The column of each term, in a bitonic sort.
  __device__ __forceinline__ void ListColumns() {
    int32_t* const columns = shared_.columns;
    int listed = 0;
    for (int64_t first = a_.begin; first < a_.end; first += kBlockThreads) {
      const EntryRange run = InWindow(RowOfB(first + Thread()));
      const Scanned places = Scan(run.size());
      for (int i = 0; i < run.size(); ++i) {
        columns[listed + places.before + i] = Read(p_.b.columns + run.begin + i);
      }
      listed += static_cast<int>(places.total);
    }
    int padded = 1;
    while (padded < listed) padded *= 2;
    for (int i = listed + Thread(); i < padded; i += kBlockThreads) columns[i] = kNoColumn;
    for (int length = 2; length <= padded; length *= 2) {
      for (int stride = length / 2; stride > 0; stride /= 2) {
        __syncthreads();
        for (int pair = Thread(); pair < padded / 2; pair += kBlockThreads) {
          const int low = 2 * pair - (pair & (stride - 1));
          const int32_t x = columns[low];
          const int32_t y = columns[low + stride];
          if ((x > y) != ((low & length) == 0)) continue;
          columns[low] = y;
          columns[low + stride] = x;
        }
      }
    }
  }

  __device__ __forceinline__ void AddTerms() {
    const bool counting = p_.offsets == nullptr;
    for (int slot = Thread(); slot < slots_; slot += kBlockThreads) {
      shared_.slots[slot].sum = 0;
      shared_.filled[slot] = false;
    }
    for (int64_t first = a_.begin; first < a_.end; first += kBlockThreads) {
      const EntryRange own = InWindow(RowOfB(first + Thread()));
      const Scanned runs = Scan(own.size() > 0 ? 1 : 0);
      if (own.size() > 0) {
        shared_.runs[runs.before] = own;
        shared_.weights[runs.before] = counting ? 0 : ValueOf(p_.a, p_.dtype, first + Thread());
      }
      __syncthreads();
      for (int run = 0; run < runs.total; ++run) {
        const int64_t end = shared_.runs[run].end;
        for (int64_t e = shared_.runs[run].begin + Thread(); e < end; e += kBlockThreads) {
          const int32_t column = Read(p_.b.columns + e);
          const int64_t slot =
              dense() ? column - begin_ : FirstAtLeast(shared_.columns, {0, slots_}, column);
          shared_.filled[slot] = true;
          if (counting) continue;
          // Never fused, so that it rounds as the other backends do.
          shared_.slots[slot].sum += __dmul_rn(shared_.weights[run], ValueOf(p_.b, p_.dtype, e));
        }
        __syncthreads();
      }
    }
  }

  template <typename T, typename Bits>
  static __device__ __forceinline__ int64_t BitsAs(double value) {
    const T rounded = static_cast<T>(value);
    Bits bits;
    memcpy(&bits, &rounded, sizeof(bits));
    return bits;
  }

  __device__ __forceinline__ int64_t RoundedBits(double value) const {
    if (p_.dtype == DType::kFloat64) return BitsAs<double, int64_t>(value);
    if (p_.dtype == DType::kFloat32) return BitsAs<float, int32_t>(value);
    if (p_.dtype == DType::kFloat16) return BitsAs<__half, int16_t>(value);
    return BitsAs<__nv_bfloat16, int16_t>(value);
  }

  // Calls visit(values) with the row's output, as integers of its elements' size.
  template <typename Visit>
  __device__ __forceinline__ void VisitValues(Visit visit) const {
    if (p_.element_bytes == 8) return visit(static_cast<int64_t*>(p_.values) + first_);
    if (p_.element_bytes == 4) return visit(static_cast<int32_t*>(p_.values) + first_);
    visit(static_cast<int16_t*>(p_.values) + first_);
  }

  __device__ __forceinline__ void Write(int64_t place, Entry entry) const {
    p_.columns[first_ + place] = entry.column;
    VisitValues(
        [&]<typename Bits>(Bits* values) { values[place] = static_cast<Bits>(entry.bits); });
  }

  // The candidates are the entries that are kept so far, and then the slots. Where there is none,
  // the column is kNoColumn.
  __device__ __forceinline__ Entry CandidateAt(int64_t index) const {
    Entry entry = {kNoColumn, 0};
    if (index < kept_) {
      entry.column = p_.columns[first_ + index];
      VisitValues([&](auto* values) { entry.bits = values[index]; });
    } else if (const int64_t slot = index - kept_; slot < slots_ && shared_.filled[slot]) {
      entry.column = dense() ? static_cast<int32_t>(begin_ + slot) : shared_.columns[slot];
      entry.bits = shared_.slots[slot].bits;
    }
    return entry;
  }

  __device__ __forceinline__ int64_t CountFrom(int64_t least_key) {
    int64_t count = 0;
    for (int64_t i = Thread(); i < int64_t{kept_} + slots_; i += kBlockThreads) {
      const Entry entry = CandidateAt(i);
      if (entry.column != kNoColumn && p_.ranking.KeyOf(entry.bits) >= least_key) ++count;
    }
    return Scan(count).total;
  }

  // Sets least_key_ to a key that as many candidates reach as there is room for, and no more than
  // that exceed. Gives the room that is left for those which have that very key.
  __device__ __forceinline__ int64_t Select() {
    int64_t high = p_.ranking.most;
    int64_t above_high = 0;
    while (least_key_ < high) {
      // The mean, rounded up, without overflow.
      const int64_t middle = (least_key_ | high) - ((least_key_ ^ high) >> 1);
      const int64_t count = CountFrom(middle);
      if (count < room_) {
        high = middle - 1;
        above_high = count;
      } else {
        least_key_ = middle;
        if (count == room_) return room_;
      }
    }
    return room_ - above_high;
  }

  // Moves the window's entries to the output, as far as they are among the largest.
  __device__ __forceinline__ void Collect() {
    const bool counting = p_.offsets == nullptr;
    int64_t fresh = 0;
    for (int slot = Thread(); slot < slots_; slot += kBlockThreads) {
      if (shared_.filled[slot] && !counting) {
        const int64_t bits = RoundedBits(p_.alpha * shared_.slots[slot].sum);
        shared_.slots[slot].bits = bits;
        // No kept entry is below that key, and they have the lower columns.
        shared_.filled[slot] = p_.ranking.KeyOf(bits) > least_key_;
      }
      if (shared_.filled[slot]) ++fresh;
    }
    fresh = Scan(fresh).total;
    if (counting || fresh == 0) {
      kept_ += static_cast<int32_t>(fresh);
      return;
    }
    const bool overflows = kept_ + fresh > room_;
    int64_t ties = overflows ? Select() : 0;
    int64_t written = overflows ? 0 : kept_;
    for (int64_t first = written; first < int64_t{kept_} + slots_; first += kBlockThreads) {
      const Entry entry = CandidateAt(first + Thread());
      const int64_t key = p_.ranking.KeyOf(entry.bits);
      const bool above = entry.column != kNoColumn && key > least_key_;
      const bool tied = entry.column != kNoColumn && key == least_key_;
      // Counts both kinds at once.
      constexpr int64_t kTie = 2 * kBlockThreads;
      const Scanned scanned = Scan(above ? 1 : tied ? kTie : 0);
      const auto admitted = [&](int64_t both) {
        return both % kTie + (both / kTie < ties ? both / kTie : ties);
      };
      if (above || (tied && scanned.before / kTie < ties)) {
        Write(written + admitted(scanned.before), entry);
      }
      written += admitted(scanned.total);
      ties -= admitted(scanned.total) - scanned.total % kTie;
    }
    kept_ = static_cast<int32_t>(written);
  }

  const SpgemmProblem& p_;
  Shared& shared_;
  const int64_t member_;
  const EntryRange a_;
  // The row's part of the output.
  const int64_t first_;
  const int32_t room_;
  int32_t kept_ = 0;
  // Below every key, until the room has overflowed.
  int64_t least_key_ = ~p_.ranking.most;
  // The window.
  int32_t begin_ = 0;
  int32_t width_ = 0;
  int slots_ = 0;
};

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_DEVICE_SPGEMM_ROWS_CUH_
