#ifndef MATLANE_SERVER_CALL_ENCODE_REPLY_H_
#define MATLANE_SERVER_CALL_ENCODE_REPLY_H_

#include <span>

#include "matlane/v1/tensor.pb.h"
#include "proto/wire_writer.h"
#include "server/call/call.h"

namespace matlane::server {

// Writes the fields of an OperatorReply, which shares the results' memory unless they go to
// `shared`.
void EncodeReply(const Call& call, std::span<const Result> results, const Store& store,
                 WireWriter& out, SharedWriter* shared = nullptr);

// Fills in the description of a message that has its handle or name.
void Describe(const Tensor& tensor, const Store& store, v1::ResidentTensor& message);

}  // namespace matlane::server

#endif  // MATLANE_SERVER_CALL_ENCODE_REPLY_H_
