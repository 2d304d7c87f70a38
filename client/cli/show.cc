#include "client/cli/show.h"

#include <algorithm>
#include <cmath>
#include <string>

#include "absl/strings/escaping.h"
#include "absl/strings/str_format.h"
#include "base/status.h"
#include "client/cli/picture.h"
#include "client/cli/print.h"
#include "tensor/io/element_text.h"
#include "tensor/sizes.h"
#include "tensor/sparse_convert.h"

namespace matlane::cli {
namespace {

// Calls `visit` with each element's index and value. A long double holds any of them exactly.
template <typename Visit>
void ForEachValue(const DenseTensor& values, Visit visit) {
  VisitDType(values.dtype(), [&](auto zero) {
    int64_t index = 0;
    for (const auto value : values.elements<decltype(zero)>())
      visit(index++, CastScalar<long double>(value));
  });
}

void PrintStatistics(const DenseTensor& values, std::ostream& out) {
  int64_t zeros = 0, nans = 0, finite = 0, least_at = 0, most_at = 0;
  long double least = INFINITY, most = -INFINITY, sum = 0;
  ForEachValue(values, [&](int64_t index, long double value) {
    zeros += value == 0;
    nans += std::isnan(value);
    if (!std::isfinite(value)) return;
    ++finite;
    sum += value;
    if (value < least) least = value, least_at = index;
    if (value > most) most = value, most_at = index;
  });
  out << absl::StrFormat("values   %d, of which %d zero, %d NaN, %d infinite\n", values.size(),
                         zeros, nans, values.size() - finite - nans);
  if (finite == 0) return;
  const long double mean = sum / finite;
  long double squares = 0;
  ForEachValue(values, [&](int64_t, long double value) {
    if (std::isfinite(value)) squares += (value - mean) * (value - mean);
  });
  out << absl::StrFormat("finite   min %s, max %s, mean %.6g, std %.6g\n",
                         io::ElementText(values, least_at), io::ElementText(values, most_at), mean,
                         std::sqrt(squares / finite));
}

// How the stored positions, which are sorted, are spread over the rows.
void PrintRowLengths(const Coordinates& coordinates, long double rows, std::ostream& out) {
  const int64_t count = std::ssize(coordinates[0]);
  int64_t occupied = 0, length = 0, shortest = count, longest = 0;
  for (int64_t i = 1; i <= count; ++i) {
    ++length;
    if (i < count && RepeatsPrevious(coordinates, coordinates.size() - 1, i)) continue;
    ++occupied;
    shortest = std::min(shortest, length);
    longest = std::max(longest, std::exchange(length, 0));
  }
  out << absl::StrFormat("per row  min %d, max %d, mean %.3g; empty rows: %.0f\n",
                         occupied < rows ? 0 : shortest, longest, count / rows, rows - occupied);
}

absl::Status ShowSparse(SparseTensor given, std::ostream& out) {
  if (const DType dtype = given.values.dtype(); !IsFloat(dtype) && dtype != DType::kBool) {
    // The sum of duplicates may not fit a narrower type.
    ASSIGN_OR_RETURN(given.values, given.values.CastTo(DType::kInt64));
  }
  ASSIGN_OR_RETURN(const SparseForm given_form, DescribeSparse("", given));
  ASSIGN_OR_RETURN(const SparseTensor tensor, Canonical("", given, given_form, NoLimit));
  ASSIGN_OR_RETURN(const SparseForm form, DescribeSparse("", tensor));
  if (tensor.nnz() < given.nnz())
    out << "summing the duplicates leaves nnz " << tensor.nnz() << "\n";
  PrintStatistics(tensor.values, out);
  const int rank = form.sparse_rank;
  if (tensor.nnz() == 0 || rank == 0) return absl::OkStatus();

  Coordinates coordinates = CoordinatesOf(tensor, form);
  const int64_t count = std::ssize(coordinates[0]);
  long double rows = 1;
  for (int axis = 0; axis < rank - 1; ++axis) rows *= form.shape[axis];
  out << absl::StrFormat("density  %.3g%%\n", 100 * count / rows / form.shape[rank - 1]);
  if (rank >= 2) {
    RETURN_IF_ERROR(SortCoordinates(coordinates, count, NoLimit).status());
    PrintRowLengths(coordinates, rows, out);
  }
  Picture picture({form.shape.begin(), form.shape.begin() + rank});
  for (int64_t i = 0; i < count; ++i) {
    picture.Mark(rank >= 2 ? coordinates[rank - 2][i] : 0, coordinates[rank - 1][i]);
  }
  picture.Print("stored entries", out);
  return absl::OkStatus();
}

void ShowDense(const DenseTensor& tensor, std::ostream& out) {
  PrintStatistics(tensor, out);
  if (tensor.size() == 0 || tensor.rank() == 0) return;
  Picture picture(tensor.shape());
  const int64_t rows = tensor.rank() >= 2 ? tensor.dim(-2) : 1;
  const int64_t columns = tensor.dim(-1);
  ForEachValue(tensor, [&](int64_t index, long double value) {
    if (value != 0) picture.Mark(index / columns % rows, index % columns);
  });
  picture.Print("non-zero elements", out);
}

std::string ListEntry(const io::Description& tensor) {
  std::string text =
      absl::StrCat(LayoutName(tensor.layout), " ", tensor.dtype, " ", FormatShape(tensor.shape));
  if (!tensor.read_as) return text + ", cannot be read";
  if (tensor.dtype == DTypeName(*tensor.read_as)) return text;
  return absl::StrCat(text, ", read as ", DTypeName(*tensor.read_as));
}

absl::Status List(io::TensorFile& file, const Reserve& reserve, std::ostream& out) {
  constexpr size_t kWidestColumn = 80;
  size_t width = 0;
  for (const std::string& key : file.keys()) width = std::max(width, key.size());
  const size_t count = file.keys().size();
  out << count << (count == 1 ? " tensor" : " tensors") << "; FILE/KEY picks one\n";
  absl::Status status;
  for (const std::string& key : file.keys()) {
    const absl::StatusOr<io::Description> tensor = file.Describe(key, reserve);
    status.Update(tensor.status());
    out << absl::StrFormat(
        "%-*s  %s\n", std::min(width, kWidestColumn), absl::Utf8SafeCHexEscape(key),
        tensor.ok() ? ListEntry(*tensor) : std::string(tensor.status().message()));
  }
  return status;
}

}  // namespace

absl::Status Show(const Tensor& tensor, std::ostream& out) {
  out << Summary(tensor) << "\nmemory   " << FormatBytes(tensor.bytes()) << "\n";
  if (tensor.sparse() != nullptr) return ShowSparse(*tensor.sparse(), out);
  ASSIGN_OR_RETURN(const DenseTensor dense, tensor.ToDense());
  ShowDense(dense, out);
  return absl::OkStatus();
}

absl::Status Show(io::TensorFile& file, const Reserve& reserve, std::ostream& out) {
  const bool has_keys = file.default_key() != "";
  if (file.default_key()) {
    const absl::StatusOr<Tensor> tensor = file.Read("", reserve);
    if (tensor.ok()) {
      RETURN_IF_ERROR(WithContext(file.path(), Show(*tensor, out)));
    } else if (!has_keys || !absl::IsUnimplemented(tensor.status())) {
      return tensor.status();
    }
  }
  return has_keys ? List(file, reserve, out) : absl::OkStatus();
}

}  // namespace matlane::cli
