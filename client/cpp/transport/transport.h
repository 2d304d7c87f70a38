// The seam between the client and the way that its messages travel.

#ifndef MATLANE_CLIENT_CPP_TRANSPORT_TRANSPORT_H_
#define MATLANE_CLIENT_CPP_TRANSPORT_TRANSPORT_H_

#include <google/protobuf/message.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "client/cpp/call_context.h"
#include "matlane/tensor.h"
#include "matlane/v1/service.pb.h"
#include "proto/wire_writer.h"

namespace matlane::internal {

// A transport's name for one of the servers behind its address. Empty means any.
using Replica = std::string;

struct UploadOptions {
  // The server's limits.
  int64_t max_message_bytes = 0;
  int max_parts = 0;
  // If the tensor is an operand of one call, and so goes unchecked: the size of all its operands.
  std::optional<int64_t> call_bytes;
  bool share = false;
};

struct Uploaded {
  v1::ResidentTensor resident;
  Replica replica;
};

// One call of Execute, as messages in both directions.
class ExecuteStream {
 public:
  // Called on the transport's threads, with no lock held, and never from within the methods below.
  class Listener {
   public:
    virtual ~Listener() = default;
    // The transport no longer reads the message's buffers. Without `ok` the stream is broken.
    virtual void OnWritten(bool ok) = 0;
    virtual void OnReply(v1::ExecuteReply& reply, const Replica& from) = 0;
    // No more replies will come.
    virtual void OnRepliesDone() = 0;
    // The last, after both OnRepliesDone and WritesDone. It may destroy the stream.
    virtual void OnEnd(const absl::Status& status) = 0;
  };

  // Only before Start, or from OnEnd on.
  virtual ~ExecuteStream() = default;

  // Once, before any write.
  virtual void Start() = 0;
  // One at a time: the next Write, or WritesDone, must wait for OnWritten.
  virtual void Write(const WireWriter& request) = 0;
  // Once: when every call is answered, or the stream is broken.
  virtual void WritesDone() = 0;
  // At any time, from any thread.
  virtual void Cancel() = 0;
};

// A call of HoldLeases, by which a replica tells a paused client from one that has gone.
class LeaseHold {
 public:
  // Unless it has ended, cancels it and waits for the transport's threads.
  virtual ~LeaseHold() = default;

  // Does not wait. One thread at a time may ask.
  virtual bool HasEnded() = 0;
  // It began before the transport knew of several replicas, so it may have reached another.
  virtual bool may_be_misrouted() const = 0;
};

// How messages reach the servers behind one address. It makes one attempt at each, and its callers
// decide what is sent again. Besides the server's own errors, it gives
//   UNAVAILABLE         for every way of getting no answer, naming the address;
//   ABORTED             if another replica answered than the one asked for, which the next attempt
//                       will reach;
//   RESOURCE_EXHAUSTED  with the server's hint, for RetryAfter.
// Blocking methods obey their context's deadline and cancellation. It must outlive its streams and
// holds. Thread-safe.
class Transport {
 public:
  virtual ~Transport() = default;

  // Until more than one has answered, the replica that is asked for makes no difference. It never
  // turns false again.
  virtual bool several_replicas() const = 0;

  // A unary call of one of the service's methods. `replica` is the one to ask, and becomes the one
  // that answered, with a reply or an error, or empty if none did.
  virtual absl::Status Call(CallContext& context, const std::string& method, Replica& replica,
                            const WireWriter& request, google::protobuf::Message& reply) = 0;

  // Both report their progress to the context's options.
  virtual absl::StatusOr<Uploaded> Upload(CallContext& context, const Replica& replica,
                                          const Tensor& tensor, const UploadOptions& options) = 0;
  virtual absl::StatusOr<Tensor> Download(CallContext& context, const Replica& replica,
                                          const v1::DownloadRequest& request) = 0;

  // Neither blocks. No message on the stream may be larger than `most_message_bytes`.
  virtual std::unique_ptr<ExecuteStream> NewExecuteStream(const Replica& replica,
                                                          int64_t most_message_bytes,
                                                          ExecuteStream::Listener& listener) = 0;
  virtual std::unique_ptr<LeaseHold> HoldLeases(const Replica& replica) = 0;
};

// A message as Transport::Call takes it.
inline WireWriter ToWire(const google::protobuf::Message& message) {
  WireWriter out;
  out.Append(message.SerializeAsString());
  return out;
}

}  // namespace matlane::internal

#endif  // MATLANE_CLIENT_CPP_TRANSPORT_TRANSPORT_H_
