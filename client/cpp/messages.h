// Requests as they go on the wire, and replies as they come off it.

#ifndef MATLANE_CLIENT_CPP_MESSAGES_H_
#define MATLANE_CLIENT_CPP_MESSAGES_H_

#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "client/cpp/request.h"
#include "matlane/reply.h"
#include "matlane/v1/service.pb.h"
#include "proto/codec.h"
#include "proto/wire_writer.h"

namespace matlane::internal {

// Operands and results past this are streamed, whatever the server allows. Protobuf parses a much
// larger field with more than one copy.
inline constexpr int64_t kMostInlineBytes = 32 << 20;

// The handles of operands that were uploaded ahead.
using Staged = std::map<const Tensor*, Handle>;

// The RPC that takes the request.
std::string MethodOf(const Request& request);

// Writes the fields of the request's own message. A program goes by `prepared_name`, or whole if
// that is empty.
void EncodeRequest(const Request& request, const Staged& staged, std::string_view prepared_name,
                   WireWriter& out, SharedWriter* shared = nullptr);
// Writes the field of an ExecuteCall that holds it. With `shared`, the operands' arrays go there.
void EncodeWork(const Request& request, std::string_view prepared_name, WireWriter& out,
                SharedWriter* shared = nullptr);
// What they take there.
int64_t SharedRoomFor(const Request& request);
// Writes it as one of a RunProgramRequest's steps.
void EncodeStep(const Request& step, WireWriter& out);
// Writes the fields of an Operand: none for a remote tensor that is not the client's kind.
void EncodeOperand(const Tensor& tensor, WireWriter& out, SharedWriter* shared = nullptr);

// Whether the server has kept a result only because it was too large for the reply.
bool AwaitsDownload(const Request& request, const Reply& reply, int result);

// What identifies the handle's tensor now, which after restoring is not its first token.
v1::ResidentTensor IdOf(const Handle& handle);
// With no lease.
absl::StatusOr<Handle> DecodeHandle(const v1::ResidentTensor& message);

// `adopt` turns a kept result into its handle.
absl::StatusOr<Reply> DecodeReply(
    const Request& request, v1::OperatorReply& message, const SharedReader& shared,
    absl::FunctionRef<absl::StatusOr<Handle>(const v1::ResidentTensor&)> adopt);

}  // namespace matlane::internal

#endif  // MATLANE_CLIENT_CPP_MESSAGES_H_
