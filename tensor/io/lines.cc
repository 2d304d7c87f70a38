#include "tensor/io/lines.h"

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "tensor/io/formats.h"
#include "tensor/sizes.h"

namespace matlane::io {

absl::Status Lines::AppendPiece() {
  constexpr int64_t kLongestLine = 16 << 20;
  constexpr int64_t kLongestPiece = 64 << 10;
  constexpr int64_t kBytesWithoutData = 32 << 20;
  constexpr int64_t kBytesPerDataLine = 4 << 10;
  const int64_t held = std::ssize(text_);
  if (held > kLongestLine) return Invalid("the line is longer than ", FormatBytes(kLongestLine));
  if (bytes_read_ > kBytesWithoutData + data_lines_ * kBytesPerDataLine) {
    return Invalid(FormatBytes(bytes_read_), " of text hold only ", data_lines_,
                   " lines of data, but past ", FormatBytes(kBytesWithoutData), " the limit is ",
                   FormatBytes(kBytesPerDataLine), " for each");
  }
  const bool grows = held + kLongestPiece > static_cast<int64_t>(text_.capacity());
  const int64_t capacity = 2 * (held + kLongestPiece);
  RETURN_IF_ERROR(reserve_(grows ? capacity : 0));
  if (grows) text_.reserve(capacity);
  RETURN_IF_ERROR(source_(text_));
  bytes_read_ += std::ssize(text_) - held;
  return absl::OkStatus();
}

bool Lines::Refill() {
  if (!status_.ok()) return false;
  text_.erase(0, std::exchange(next_, 0));
  const size_t held = text_.size();
  status_ = WithContext(absl::StrCat("line ", number_ + 1), AppendPiece());
  return status_.ok() && text_.size() > held;
}

bool Lines::NextLine() {
  const auto has = [&](size_t offset) { return next_ + offset < text_.size() || Refill(); };
  if (after_carriage_return_ && has(0) && text_[next_] == '\n') ++next_;
  size_t length = 0;
  while (has(length) && text_[next_ + length] != '\n' && text_[next_ + length] != '\r') ++length;
  line_ = {};
  if (!status_.ok() || next_ == text_.size()) return false;
  line_ = {text_.data() + next_, length};
  next_ += length;
  after_carriage_return_ = next_ < text_.size() && text_[next_++] == '\r';
  if (++number_ == 1) absl::ConsumePrefix(&line_, "\xEF\xBB\xBF");
  return true;
}

bool Lines::Next() {
  constexpr size_t kMostWords = 8;
  for (words_.clear(); words_.empty() && NextLine();) {
    for (const char* end = line_.begin(); end != line_.end() && words_.size() < kMostWords;) {
      const char* start = std::find_if_not(end, line_.end(), absl::ascii_isspace);
      end = std::find_if(start, line_.end(), absl::ascii_isspace);
      if (start != end) words_.emplace_back(start, end - start);
    }
  }
  return !words_.empty();
}

bool Lines::NextData() {
  while (Next()) {
    words_.erase(
        std::find_if(words_.begin(), words_.end(), [](auto word) { return word[0] == '%'; }),
        words_.end());
    if (words_.empty()) continue;
    CountAsData();
    return true;
  }
  return false;
}

absl::Status Lines::Expected(absl::string_view what) const {
  return Error("expected ", what, ", but found ", Quoted(line_));
}

}  // namespace matlane::io
