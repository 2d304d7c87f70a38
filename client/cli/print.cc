#include "client/cli/print.h"

#include <algorithm>

#include "absl/strings/escaping.h"
#include "absl/strings/str_join.h"
#include "base/status.h"
#include "tensor/coordinates.h"
#include "tensor/io/element_text.h"
#include "tensor/sizes.h"

namespace matlane::cli {
namespace {

constexpr int64_t kMaxLines = 40;
constexpr int64_t kMaxColumns = 16;

// Prints `values` in lines of `width`, each after its label.
template <typename Label>
void PrintLines(const DenseTensor& values, int64_t width, Label label, std::ostream& out) {
  const int64_t lines = values.size() == 0 ? 0 : values.size() / width;
  for (int64_t line = 0; line < std::min(lines, kMaxLines); ++line) {
    out << label(line);
    for (int64_t i = 0; i < std::min(width, kMaxColumns); ++i) {
      out << (i > 0 ? " " : "") << io::ElementText(values, line * width + i);
    }
    out << (width > kMaxColumns ? " ...\n" : "\n");
  }
  if (lines > kMaxLines) out << "... and " << lines - kMaxLines << " more; -o FILE saves it all\n";
}

}  // namespace

std::string Summary(const Tensor& tensor) {
  std::string text = absl::StrCat(LayoutName(tensor.layout()), " ", DTypeName(tensor.dtype()), " ",
                                  FormatShape(tensor.shape()));
  if (tensor.sparse() != nullptr) absl::StrAppend(&text, ", nnz ", tensor.sparse()->nnz());
  if (const CompressedWeights* weights = tensor.compressed_weights()) {
    absl::StrAppend(&text, ", ", weights->tiles.dim(0), " of ", weights->compress_index.size(),
                    " tiles stored");
  }
  return text;
}

absl::Status Print(const Tensor& tensor, std::ostream& out) {
  out << Summary(tensor) << "\n";
  if (tensor.sparse() == nullptr) {
    ASSIGN_OR_RETURN(const DenseTensor dense, tensor.ToDense());
    PrintLines(
        dense, dense.rank() == 0 ? 1 : dense.dim(-1), [](int64_t) { return ""; }, out);
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(const SparseForm form, DescribeSparse("the result", *tensor.sparse()));
  const Coordinates coordinates = CoordinatesOf(*tensor.sparse(), form);
  const auto position = [&](int64_t element) {
    Shape at;
    for (const auto& axis : coordinates) at.push_back(axis[element]);
    return FormatShape(at) + " ";
  };
  PrintLines(tensor.stored_values(), form.dense_size(), position, out);
  return absl::OkStatus();
}

void Print(const ServerInfo& info, std::ostream& out) {
  out << "version        " << info.version << "\n"
      << "device         " << info.backend << " (" << info.device << ")\n"
      << "streams        " << info.streams << "\n"
      << "host memory    " << FormatBytes(info.memory_in_use_bytes) << " of "
      << FormatBytes(info.memory_limit_bytes) << "\n";
  out << "resident       " << FormatBytes(info.resident_bytes) << " of "
      << FormatBytes(info.resident_limit_bytes) << "\n";
  if (info.device_memory_limit_bytes > 0) {
    out << "device memory  " << FormatBytes(info.device_memory_in_use_bytes) << " of "
        << FormatBytes(info.device_memory_limit_bytes) << "\n";
  }
  out << "max message    " << FormatBytes(info.max_message_bytes) << "\n"
      << "max batch      " << info.max_batch << "\n"
      << "max rank       " << info.max_rank << "\n"
      << "max steps      " << info.max_program_steps << "\n"
      << "lease          " << info.lease_seconds << " s\n"
      << "operators      " << absl::StrJoin(info.operators, " ") << "\n";
  for (const std::string& name : info.preloaded)
    out << "preloaded      " << absl::Utf8SafeCHexEscape(name) << "\n";
  for (const std::string& name : info.preloaded_programs)
    out << "program        " << absl::Utf8SafeCHexEscape(name) << "\n";
}

}  // namespace matlane::cli
