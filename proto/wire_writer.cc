#include "proto/wire_writer.h"

#include <google/protobuf/io/coded_stream.h>

#include <algorithm>
#include <memory>

namespace matlane {
namespace {

// Below this, a copy costs less than one more piece for the transport to track and write.
constexpr int64_t kLeastLentBytes = 16 << 10;

enum WireType { kVarint = 0, kFixed64 = 1, kDelimited = 2 };

class VarintText {
 public:
  explicit VarintText(uint64_t value)
      : end_(google::protobuf::io::CodedOutputStream::WriteVarint64ToArray(value, bytes_)) {}

  operator std::string_view() const {
    return {reinterpret_cast<const char*>(bytes_), static_cast<size_t>(end_ - bytes_)};
  }

 private:
  uint8_t bytes_[10];
  const uint8_t* end_;
};

VarintText Tag(int field, WireType type) { return VarintText(field << 3 | type); }

}  // namespace

void WireWriter::Append(const WireWriter& fields) {
  for (const Shared& shared : fields.shared_)
    shared_.push_back({text_.size() + shared.at, shared.bytes});
  text_ += fields.text_;
  shared_bytes_ += fields.shared_bytes_;
}

void WireWriter::Varint(int field, int64_t value) {
  Append(Tag(field, kVarint));
  Append(VarintText(value));
}

void WireWriter::Double(int field, double value) {
  Append(Tag(field, kFixed64));
  Append({reinterpret_cast<const char*>(&value), sizeof(value)});
}

void WireWriter::String(int field, std::string_view value) {
  Message(field, [&] { Append(value); });
}

void WireWriter::Packed(int field, std::span<const int64_t> values) {
  if (values.empty()) return;
  Message(field, [&] {
    for (const int64_t value : values) Append(VarintText(value));
  });
}

void WireWriter::Bytes(int field, Buffer value) {
  if (value.size() == 0) return;
  Append(Tag(field, kDelimited));
  Append(VarintText(value.size()));
  shared_bytes_ += value.size();
  shared_.push_back({text_.size(), std::move(value)});
}

WireWriter::Mark WireWriter::Open(int field) {
  Append(Tag(field, kDelimited));
  return {text_.size(), shared_.size(), size()};
}

void WireWriter::Close(const Mark& start) {
  const VarintText length(size() - start.size);
  const std::string_view inserted = length;
  text_.insert(start.at, inserted);
  for (Shared& shared : std::span(shared_).subspan(start.shared)) shared.at += inserted.size();
}

std::vector<Buffer> WireWriter::Pieces() const {
  int64_t copied = std::ssize(text_);
  for (const Shared& shared : shared_) {
    if (shared.bytes.size() < kLeastLentBytes) copied += shared.bytes.size();
  }
  const std::shared_ptr<char[]> block(new char[copied]);
  char* start = block.get();
  char* end = start;
  std::vector<Buffer> pieces;
  const auto end_piece = [&] {
    if (end > start) pieces.emplace_back(block, start, end - start);
    start = end;
  };
  size_t at = 0;
  for (const Shared& shared : shared_) {
    end += text_.copy(end, shared.at - at, at);
    at = shared.at;
    if (shared.bytes.size() < kLeastLentBytes) {
      end = std::copy_n(shared.bytes.as<const char>().data(), shared.bytes.size(), end);
    } else {
      end_piece();
      pieces.push_back(shared.bytes);
    }
  }
  end += text_.copy(end, std::string::npos, at);
  end_piece();
  return pieces;
}

std::string WireWriter::ToString() const {
  std::string text;
  for (const Buffer& piece : Pieces()) text.append(piece.as<const char>().data(), piece.size());
  return text;
}

}  // namespace matlane
