// What the server and the clients agree on beyond the messages.

#ifndef MATLANE_PROTO_WIRE_H_
#define MATLANE_PROTO_WIRE_H_

namespace matlane {

inline constexpr char kServiceName[] = "matlane.v1.TensorService";

// The metadata in which a client declares its request's size.
inline constexpr char kRequestBytesKey[] = "matlane-request-bytes";

}  // namespace matlane

#endif  // MATLANE_PROTO_WIRE_H_
