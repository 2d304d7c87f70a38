#include "tensor/sparse_check.h"

#include <algorithm>
#include <atomic>
#include <limits>
#include <type_traits>

#include "absl/strings/str_join.h"
#include "base/spare_threads.h"
#include "base/status.h"

namespace matlane {
namespace {

// "mask.plain_indices[1, 7] is 12"
std::string ElementIs(const std::string& name, const char* part, const DenseTensor& array,
                      int64_t flat) {
  const int64_t value = VisitIndices(array, [&](auto all) -> int64_t { return all[flat]; });
  Shape position = array.shape();
  for (int axis = array.rank() - 1; axis >= 0; flat /= array.dim(axis--)) {
    position[axis] = flat % array.dim(axis);
  }
  return absl::StrCat(PartName(name, part), "[", absl::StrJoin(position, ", "), "] is ", value);
}

constexpr char kNegative[] = ", but an index cannot be negative";

std::string Subject(const std::string& name) { return name.empty() ? "the tensor" : name; }

// The position of the first index outside [0, limit), or -1.
template <typename Index>
int64_t FirstOutside(std::span<const Index> indices, int64_t limit) {
  // A first pass without branches, so that it is vectorised. Either sign bit marks a bad index.
  using Bits = std::make_unsigned_t<Index>;
  const auto last = static_cast<Bits>(limit - 1);
  std::atomic<Bits> all_signs = 0;
  ScanInPieces(std::ssize(indices), sizeof(Index), [&, last](int64_t begin, int64_t end) {
    Bits signs = 0;
    for (Bits index : indices.subspan(begin, end - begin)) signs |= index | (last - index);
    all_signs |= signs;
  });
  if (static_cast<Index>(all_signs) >= 0) return -1;
  return std::find_if(indices.begin(), indices.end(),
                      [limit](Index index) { return index < 0 || index >= limit; }) -
         indices.begin();
}

template <typename Index>
absl::StatusOr<bool> CheckCoo(const std::string& name, const SparseTensor& t,
                              const SparseForm& form, std::span<const Index> indices) {
  const int64_t nnz = t.nnz();
  for (int axis = 0; axis < form.sparse_rank; ++axis) {
    const int64_t bad = FirstOutside(indices.subspan(axis * nnz, nnz), t.shape[axis]);
    if (bad < 0) continue;
    const std::string index_is = ElementIs(name, "indices", t.indices, axis * nnz + bad);
    if (indices[axis * nnz + bad] < 0) return Invalid(index_is, kNegative);
    return Invalid(index_is, ", but dimension ", axis, " of ", Subject(name), " has size ",
                   t.shape[axis]);
  }
  for (int64_t e = 1; e < nnz; ++e) {
    int64_t at = e;
    for (int axis = 1; axis < form.sparse_rank && indices[at] == indices[at - 1]; ++axis) at += nnz;
    if (indices[at] <= indices[at - 1]) return false;
  }
  return true;
}

template <typename Index>
absl::Status CheckOffsets(const std::string& name, const SparseTensor& t, const SparseForm& form) {
  const auto offsets = t.compressed_indices.elements<Index>();
  const auto offset_is = [&](int64_t i) {
    return ElementIs(name, "compressed_indices", t.compressed_indices, i);
  };
  const int64_t major = form.major();
  int64_t unclaimed = t.nnz();
  for (int64_t first = 0; first < t.compressed_indices.size(); first += major + 1) {
    const int64_t last = first + major;
    if (offsets[first] != 0) return Invalid(offset_is(first), ", but offsets start at 0");
    for (int64_t i = first + 1; i <= last; ++i) {
      if (offsets[i] >= offsets[i - 1]) continue;
      return Invalid(offset_is(i), ", which falls from the ", offsets[i - 1], " before it");
    }
    if (!form.flat && offsets[last] != t.plain_indices.dim(-1)) {
      return Invalid(offset_is(last), ", but offsets must end at nnz, ", t.plain_indices.dim(-1));
    }
    if (offsets[last] > unclaimed) {
      return Invalid(offset_is(last), ", but only ", unclaimed,
                     " entries are left for that member");
    }
    unclaimed -= offsets[last];
  }
  if (unclaimed != 0) {
    return Invalid(PartName(name, "compressed_indices"), " covers ", t.nnz() - unclaimed,
                   " entries, but ", PartName(name, "plain_indices"), " has ", t.nnz());
  }
  return absl::OkStatus();
}

// Calls visit(begin, end) with the entries of each row, or column, of each member.
template <typename Index, typename Visit>
void ForEachLine(std::span<const Index> offsets, int64_t major, Visit visit) {
  int64_t base = 0;
  for (size_t first = 0; first < offsets.size(); first += major + 1) {
    for (size_t line = first; line < first + major; ++line) {
      visit(base + offsets[line], base + offsets[line + 1]);
    }
    base += offsets[first + major];
  }
}

// Counts every place where the indices fail to rise, which vectorises however short the lines are,
// and then discounts those where a line starts. No index is negative.
template <typename Index>
bool RisesWithinLines(std::span<const Index> offsets, int64_t major, std::span<const Index> plain) {
  const auto stalls_at = [&](size_t e) {
    using Bits = std::make_unsigned_t<Index>;
    return static_cast<Bits>(plain[e] - plain[e - 1] - 1) >> std::numeric_limits<Index>::digits;
  };
  std::atomic<uint64_t> all_stalls = 0;
  ScanInPieces(std::ssize(plain), sizeof(Index), [&](int64_t begin, int64_t end) {
    uint64_t in_piece = 0;
    for (int64_t e = std::max<int64_t>(begin, 1); e < end; ++e) in_piece += stalls_at(e);
    all_stalls += in_piece;
  });
  uint64_t stalls = all_stalls;
  ForEachLine(offsets, major, [&](int64_t begin, int64_t end) {
    if (begin > 0 && end > begin) stalls -= stalls_at(begin);
  });
  return stalls == 0;
}

template <typename Index>
absl::StatusOr<bool> CheckCompressed(const std::string& name, const SparseTensor& t,
                                     const SparseForm& form, bool strict,
                                     std::span<const Index> plain) {
  RETURN_IF_ERROR(CheckOffsets<Index>(name, t, form));
  if (const int64_t bad = FirstOutside(plain, form.minor()); bad >= 0) {
    const std::string index_is = ElementIs(name, "plain_indices", t.plain_indices, bad);
    if (plain[bad] < 0) return Invalid(index_is, kNegative);
    return Invalid(index_is, ", but ", Subject(name), " has ", form.minor(),
                   IsBlocked(t.layout) ? " block" : "",
                   CompressesColumns(t.layout) ? " rows" : " columns");
  }
  const auto offsets = t.compressed_indices.elements<Index>();
  if (RisesWithinLines(offsets, form.major(), plain)) return true;
  if (!strict) return false;
  int64_t bad = -1;
  ForEachLine(offsets, form.major(), [&](int64_t begin, int64_t end) {
    for (int64_t e = begin + 1; e < end && bad < 0; ++e) bad = plain[e] > plain[e - 1] ? -1 : e;
  });
  return Invalid(ElementIs(name, "plain_indices", t.plain_indices, bad), " after ", plain[bad - 1],
                 ", but strict needs sorted indices with no duplicates");
}

}  // namespace

absl::StatusOr<bool> CheckIndices(const std::string& name, const SparseTensor& tensor,
                                  const SparseForm& form, bool strict) {
  if (tensor.layout == Layout::kCoo) {
    return VisitIndices(tensor.indices,
                        [&](auto all) { return CheckCoo(name, tensor, form, all); });
  }
  return VisitIndices(tensor.plain_indices,
                      [&](auto all) { return CheckCompressed(name, tensor, form, strict, all); });
}

std::vector<int64_t> JoinedOffsets(const SparseTensor& tensor, const SparseForm& form) {
  const int64_t major = form.major();
  std::vector<int64_t> joined(form.members() * major + 1);
  VisitIndices(tensor.compressed_indices, [&](auto offsets) {
    int64_t* next = joined.data();
    for (size_t first = 0; first < offsets.size(); first += major + 1) {
      const int64_t base = *next;
      for (int64_t line = 1; line <= major; ++line) *++next = base + offsets[first + line];
    }
  });
  return joined;
}

}  // namespace matlane
