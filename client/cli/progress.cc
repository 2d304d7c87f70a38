#include "client/cli/progress.h"

#include "absl/strings/str_format.h"
#include "tensor/sizes.h"

namespace matlane::cli {
namespace {

constexpr std::chrono::milliseconds kQuietAtFirst(500);
constexpr std::chrono::milliseconds kRedrawInterval(100);

// Otherwise it is of another transfer, or of the same one started again.
bool Continues(const Progress& next, const Progress& last) {
  return next.uploading == last.uploading && next.total_bytes == last.total_bytes &&
         next.done_bytes > last.done_bytes;
}

}  // namespace

void ProgressPrinter::Update(const Progress& progress, Time now) {
  if (!transfer_ || !Continues(progress, transfer_->latest)) {
    Finish();
    transfer_ = {.began = now, .bytes_when_begun = progress.done_bytes};
  }
  Transfer& transfer = *transfer_;
  transfer.latest = progress;
  if (now - transfer.began < kQuietAtFirst) return;

  const bool complete = progress.done_bytes == progress.total_bytes;
  const int64_t percent = 100 * progress.done_bytes / progress.total_bytes;
  const bool due =
      terminal_ ? complete || !transfer.shown_at || now - *transfer.shown_at >= kRedrawInterval
                : percent / 25 > transfer.shown_quarters;
  if (!due) return;
  transfer.shown_at = now;
  transfer.shown_quarters = percent / 25;
  const std::chrono::duration<double> elapsed = now - transfer.began;
  const std::string line = absl::StrFormat(
      "%s %s of %s (%d%%), %s/s", progress.uploading ? "uploading" : "downloading",
      FormatBytes(progress.done_bytes), FormatBytes(progress.total_bytes), percent,
      FormatBytes((progress.done_bytes - transfer.bytes_when_begun) / elapsed.count()));
  // The escape clears what is left of a longer line.
  out_ << (terminal_ ? "\r" + line + "\x1b[K" : line + "\n") << std::flush;
  if (complete) Finish();
}

void ProgressPrinter::Finish() {
  if (terminal_ && transfer_ && transfer_->shown_at) out_ << "\n";
  transfer_.reset();
}

}  // namespace matlane::cli
