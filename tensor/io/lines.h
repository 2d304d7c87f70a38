#ifndef MATLANE_TENSOR_IO_LINES_H_
#define MATLANE_TENSOR_IO_LINES_H_

#include <algorithm>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/string_view.h"
#include "tensor/io/compression.h"
#include "tensor/status.h"

namespace matlane::io {

// Steps through a text's lines that are not blank, as lists of words. Holds only a piece of it.
class Lines {
 public:
  explicit Lines(TextSource source) : source_(std::move(source)) {}

  // False at the end, and if the text cannot be read.
  bool Next();
  // Skips % comments too, and drops one that ends the line.
  bool NextData();

  // Valid until the next line is read.
  const std::vector<absl::string_view>& words() const { return words_; }

  // Why the text could not be read to its end.
  const absl::Status& status() const { return status_; }

  // An error at this line. If reading failed, that is the cause and is given instead.
  template <typename... Pieces>
  absl::Status Error(const Pieces&... pieces) const {
    return status_.ok() ? Invalid("line ", std::max<int64_t>(number_, 1), ": ", pieces...)
                        : status_;
  }
  absl::Status Expected(absl::string_view what) const;

 private:
  bool NextLine();
  bool Refill();

  TextSource source_;
  absl::Status status_;
  std::string text_;
  // Where the next line starts in text_.
  size_t next_ = 0;
  bool after_carriage_return_ = false;
  absl::string_view line_;
  std::vector<absl::string_view> words_;
  int64_t number_ = 0;
};

}  // namespace matlane::io

#endif  // MATLANE_TENSOR_IO_LINES_H_
