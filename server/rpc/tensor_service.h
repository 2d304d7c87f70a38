#ifndef MATLANE_SERVER_RPC_TENSOR_SERVICE_H_
#define MATLANE_SERVER_RPC_TENSOR_SERVICE_H_

#include <functional>
#include <memory>

#include "matlane/v1/service.pb.h"
#include "server/pipeline.h"

namespace grpc {
class Service;
}

namespace matlane::server {

// matlane.v1.TensorService on gRPC's callback API.
//
// A stock unary handler runs only once its whole message is buffered, too late to refuse it. So
// every method is served as a raw stream that reserves memory before it reads. Unary clients cannot
// tell the difference.
std::unique_ptr<grpc::Service> NewTensorService(Pipeline& pipeline,
                                                std::function<v1::GetInfoReply()> get_info);

}  // namespace matlane::server

#endif  // MATLANE_SERVER_RPC_TENSOR_SERVICE_H_
