// What the server and the clients agree on beyond the messages.

#ifndef MATLANE_PROTO_WIRE_H_
#define MATLANE_PROTO_WIRE_H_

#include <cstdint>

namespace matlane {

// The most elements that travel as DenseTensor.numbers.
inline constexpr int64_t kMaxNumbers = 65'536;

// The size of a message of Upload or Download.
inline constexpr int64_t kChunkBytes = 1 << 20;

// The largest HTTP/2 frame that either side takes. gRPC's default would cut a chunk into 64.
inline constexpr int kFrameBytes = 4 << 20;

inline constexpr char kServiceName[] = "matlane.v1.TensorService";

// The metadata in which a client declares its request's size.
inline constexpr char kRequestBytesKey[] = "matlane-request-bytes";

// "Bearer TOKEN".
inline constexpr char kAuthorizationKey[] = "authorization";

// W3C trace context, which the server puts in its log.
inline constexpr char kTraceParentKey[] = "traceparent";

// Trailing metadata of a call that a full server refused: milliseconds to wait before trying again.
inline constexpr char kRetryAfterKey[] = "matlane-retry-after-ms";

// The metadata that names a client, as a random 64-bit number in decimal. See HoldLeases.
inline constexpr char kClientIdKey[] = "matlane-client-id";

// Trailing metadata of a failed call: its id in the server's log.
inline constexpr char kRequestIdKey[] = "matlane-request-id";

}  // namespace matlane

#endif  // MATLANE_PROTO_WIRE_H_
