#ifndef MATLANE_PROTO_WIRE_WRITER_H_
#define MATLANE_PROTO_WIRE_WRITER_H_

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "matlane/buffer.h"

namespace matlane {

// Writes a protobuf message whose tensor data stays where it is. Protobuf's own classes would have
// to own the bytes, and so copy them twice. What comes out is an ordinary message.
class WireWriter {
 public:
  // Fields that protobuf has serialised.
  void Append(std::string_view fields) { text_ += fields; }
  void Append(const WireWriter& fields);

  // For any integer, bool or enum field.
  void Varint(int field, int64_t value);
  void Double(int field, double value);
  void String(int field, std::string_view value);
  void Packed(int field, std::span<const int64_t> values);
  // Shares the buffer.
  void Bytes(int field, Buffer value);

  // A message field, which `fill` writes through this same writer.
  template <typename Fill>
  void Message(int field, Fill&& fill) {
    const Mark start = Open(field);
    fill();
    Close(start);
  }

  int64_t size() const { return std::ssize(text_) + shared_bytes_; }

  // The message in order. Large buffers come as they are, and all between them is copied together.
  std::vector<Buffer> Pieces() const;
  std::string ToString() const;

 private:
  struct Shared {
    // Its place in text_.
    size_t at;
    Buffer bytes;
  };
  struct Mark {
    size_t at;
    size_t shared;
    int64_t size;
  };

  Mark Open(int field);
  // Puts the length of all that was written since `start` in front of it.
  void Close(const Mark& start);

  std::string text_;
  std::vector<Shared> shared_;
  int64_t shared_bytes_ = 0;
};

}  // namespace matlane

#endif  // MATLANE_PROTO_WIRE_WRITER_H_
