// What the two ends of a lane agree on. docs/lane.md has the protocol.

#ifndef MATLANE_PROTO_LANE_H_
#define MATLANE_PROTO_LANE_H_

#include <atomic>
#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "matlane/buffer.h"

namespace matlane {

inline constexpr char kLaneSocketPrefix[] = "matlane-lane-";
inline constexpr int kLaneSecretBytes = 32;

// The longest that a server is silent while it owes an answer, unless it has stopped.
inline constexpr std::chrono::seconds kHeartbeatInterval(2);

// A call's operands, or its results, are quicker in their message unless they take more than this.
inline constexpr int64_t kLeastSharedBytes = 32 << 10;

// The size of a memory's header, and what each array's offset is a multiple of.
inline constexpr int64_t kSharedAlignment = 64;

// What `size` bytes follow on the socket.
struct LaneFrame {
  enum class Kind : uint32_t { kMessage, kOperandMemory, kHeartbeat };
  uint32_t size = 0;
  Kind kind = Kind::kMessage;
};

// The start of each shared memory.
struct SharedHeader {
  static SharedHeader& Of(const Buffer& memory) {
    return *reinterpret_cast<SharedHeader*>(memory.data());
  }

  // 1 until the server takes the memory back, after which all of it reads as zeros.
  std::atomic<uint8_t> alive;
  // While this is not 0, the server leaves the memory to the client, for up to its stall timeout.
  std::atomic<uint8_t> claimed;
};

// GetInfoReply.lane_host, as this thread sees it. Empty if /proc does not tell.
std::string LaneHost();

// The bytes of an array in a shared memory, or an error if they are not within it.
absl::StatusOr<Buffer> SharedArray(const Buffer& memory, int64_t offset, int64_t size);

// Lays arrays out in a shared memory, one after another.
class SharedWriter {
 public:
  // What an array takes. The memory needs kSharedAlignment more than its arrays.
  static int64_t RoomFor(int64_t bytes);

  explicit SharedWriter(Buffer memory) : memory_(std::move(memory)) {}

  // The place for an array that is yet to be written. There must be room.
  Buffer Take(int64_t bytes);
  // The array's offset. It is copied there unless it came from Take. Nothing if it is empty, or
  // does not fit.
  std::optional<int64_t> Place(const Buffer& array);

  // The header included.
  int64_t used() const { return used_; }

 private:
  Buffer memory_;
  int64_t used_ = kSharedAlignment;
};

}  // namespace matlane

#endif  // MATLANE_PROTO_LANE_H_
