#ifndef MATLANE_TENSOR_IO_LINES_H_
#define MATLANE_TENSOR_IO_LINES_H_

#include <algorithm>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/string_view.h"
#include "base/status.h"
#include "tensor/io/compression.h"
#include "tensor/reserve.h"

namespace matlane::io {

// Steps through a text's lines that are not blank, as lists of words. Holds only a piece of it.
class Lines {
 public:
  // `reserve` must outlive it.
  Lines(TextSource source, const Reserve& reserve)
      : source_(std::move(source)), reserve_(reserve) {}

  // False at the end, and if the text cannot be read.
  bool Next();
  // Skips % comments too, and drops one that ends the line.
  bool NextData();

  // Text without data costs time but no memory, so a small gzip file could hold hours of it. Only
  // so much is read for each line that is counted here, as NextData's are.
  void CountAsData() { ++data_lines_; }

  // From 1.
  int64_t number() const { return number_; }

  // These two are valid until the next line is read. Only the first few words are given.
  absl::string_view line() const { return line_; }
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
  absl::Status AppendPiece();

  TextSource source_;
  const Reserve& reserve_;
  absl::Status status_;
  std::string text_;
  // Where the next line starts in text_.
  size_t next_ = 0;
  bool after_carriage_return_ = false;
  absl::string_view line_;
  std::vector<absl::string_view> words_;
  int64_t number_ = 0;
  int64_t data_lines_ = 0;
  int64_t bytes_read_ = 0;
};

}  // namespace matlane::io

#endif  // MATLANE_TENSOR_IO_LINES_H_
