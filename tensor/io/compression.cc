#include "tensor/io/compression.h"

#define ZLIB_CONST
#include <zlib.h>

#include <algorithm>
#include <memory>

#include "absl/cleanup/cleanup.h"
#include "base/status.h"

namespace matlane::io {
namespace {

constexpr int64_t kPiece = 64 << 10;
// zlib's way to ask for the largest window and gzip's framing.
constexpr int kGzipWindow = MAX_WBITS + 16;

// Points the stream's output at a new piece at the end of `text` for one call of `step`.
int AppendPiece(z_stream& stream, int (*step)(z_stream*, int), int flush, std::string& text) {
  text.resize(text.size() + kPiece);
  stream.next_out = reinterpret_cast<Bytef*>(text.data() + text.size() - kPiece);
  stream.avail_out = kPiece;
  const int code = step(&stream, flush);
  text.resize(text.size() - stream.avail_out);
  return code;
}

void Feed(z_stream& stream, absl::string_view piece) {
  stream.next_in = reinterpret_cast<const Bytef*>(piece.data());
  stream.avail_in = piece.size();
}

class Gunzip {
 public:
  explicit Gunzip(Input input) : input_(std::move(input)) { inflateInit2(&stream_, kGzipWindow); }
  Gunzip(const Gunzip&) = delete;
  Gunzip& operator=(const Gunzip&) = delete;
  ~Gunzip() { inflateEnd(&stream_); }

  absl::Status Append(std::string& text) {
    const size_t before = text.size();
    while (text.size() == before) {
      if (stream_.avail_in == 0) {
        ASSIGN_OR_RETURN(piece_, input_.Text(offset_, std::min(kPiece, input_.size() - offset_)));
        offset_ += std::ssize(piece_);
        Feed(stream_, piece_);
      }
      if (code_ == Z_STREAM_END) {
        if (stream_.avail_in == 0) return absl::OkStatus();
        // Parallel compressors write several members, end to end.
        inflateReset(&stream_);
      }
      code_ = AppendPiece(stream_, inflate, Z_NO_FLUSH, text);
      if (code_ == Z_BUF_ERROR) return Invalid("the gzip data ends early");
      if (code_ != Z_OK && code_ != Z_STREAM_END) {
        return Invalid("the gzip data is damaged: ", stream_.msg ? stream_.msg : zError(code_));
      }
    }
    return absl::OkStatus();
  }

 private:
  Input input_;
  std::string piece_;
  z_stream stream_ = {};
  int code_ = Z_OK;
  int64_t offset_ = 0;
};

}  // namespace

TextSource TextOf(const Input& input) {
  if (input.Text(0, 2).value_or("") == "\x1f\x8b") {
    return [gunzip = std::make_shared<Gunzip>(input)](std::string& text) {
      return gunzip->Append(text);
    };
  }
  return [input, offset = int64_t{0}](std::string& text) mutable {
    ASSIGN_OR_RETURN(const std::string piece,
                     input.Text(offset, std::min(kPiece, input.size() - offset)));
    offset += std::ssize(piece);
    text += piece;
    return absl::OkStatus();
  };
}

absl::StatusOr<std::string> Gzip(absl::string_view text) {
  constexpr int kDefaultMemoryLevel = 8;
  z_stream stream = {};
  int code = deflateInit2(&stream, kDeflateLevel, Z_DEFLATED, kGzipWindow, kDefaultMemoryLevel,
                          Z_DEFAULT_STRATEGY);
  const absl::Cleanup end = [&] { deflateEnd(&stream); };
  std::string bytes;
  while (code == Z_OK) {
    if (stream.avail_in == 0) {
      Feed(stream, text.substr(0, kPiece));
      text.remove_prefix(stream.avail_in);
    }
    code = AppendPiece(stream, deflate, text.empty() ? Z_FINISH : Z_NO_FLUSH, bytes);
  }
  if (code != Z_STREAM_END) return absl::InternalError(absl::StrCat("gzip: ", zError(code)));
  return bytes;
}

}  // namespace matlane::io
