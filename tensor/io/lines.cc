#include "tensor/io/lines.h"

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "tensor/io/formats.h"
#include "tensor/sizes.h"

namespace matlane::io {

bool Lines::Refill() {
  constexpr int64_t kLongestLine = 16 << 20;
  if (!status_.ok()) return false;
  text_.erase(0, std::exchange(next_, 0));
  const int64_t held = std::ssize(text_);
  status_ = WithContext(absl::StrCat("line ", number_ + 1),
                        held > kLongestLine
                            ? Invalid("the line is longer than ", FormatBytes(kLongestLine))
                            : source_(text_));
  return status_.ok() && std::ssize(text_) > held;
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
  for (words_.clear(); words_.empty() && NextLine();) {
    for (const char* end = line_.begin(); end != line_.end();) {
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
    if (!words_.empty()) return true;
  }
  return false;
}

absl::Status Lines::Expected(absl::string_view what) const {
  return Error("expected ", what, ", but found ", Quoted(line_));
}

}  // namespace matlane::io
