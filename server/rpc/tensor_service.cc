#include "server/rpc/tensor_service.h"

#include <grpcpp/impl/codegen/server_callback_handlers.h>

#include "absl/strings/str_cat.h"
#include "proto/wire.h"
#include "server/rpc/methods.h"

namespace matlane::server {

// Registers its methods the way generated code does, which is what makes reflection list it.
TensorService::TensorService(Resources& resources, Pipeline& pipeline) {
  for (int method = 0; method < std::ssize(resources.methods); ++method) {
    const std::string& path =
        paths_.emplace_back(absl::StrCat("/", kServiceName, "/", resources.methods[method]));
    AddMethod(new grpc::internal::RpcServiceMethod(
        path.c_str(), grpc::internal::RpcMethod::BIDI_STREAMING, nullptr));
    MarkMethodRawCallback(
        method,
        new grpc::internal::CallbackBidiHandler<grpc::ByteBuffer, grpc::ByteBuffer>(
            [this, &resources, &pipeline, method](grpc::CallbackServerContext* context) {
              return Start({resources, pipeline, *context, method, resources.NewRequestId()});
            }));
  }
}

Rpc* TensorService::Start(RpcStart start) {
  if (const absl::Status status = ReadMetadata(start); !status.ok())
    return NewRefusal(start, status);
  if (start.method <= NumberOf(Method::kRunProgram)) return NewUnaryCall(start);
  if (start.method == NumberOf(Method::kExecute)) return streams_.Open(start);
  if (start.method == NumberOf(Method::kUpload)) return NewUpload(start);
  if (start.method == NumberOf(Method::kDownload)) return NewDownload(start);
  return NewSmallCall(start);
}

}  // namespace matlane::server
