#ifndef MATLANE_SERVER_RPC_REFLECTION_SERVICE_H_
#define MATLANE_SERVER_RPC_REFLECTION_SERVICE_H_

#include <string>
#include <utility>
#include <vector>

#include "server/rpc/raw_service.h"

namespace matlane::server {

inline constexpr char kReflectionV1[] = "grpc.reflection.v1.ServerReflection";
inline constexpr char kReflectionV1Alpha[] = "grpc.reflection.v1alpha.ServerReflection";

// Describes services to tools such as grpcurl. gRPC's own takes a thread for each caller, who needs
// no token, and in 1.51 has only v1alpha.
class ReflectionService final : public RawService {
 public:
  // `name` is one of the two above. `listed` are the names of all the server's services.
  ReflectionService(const std::string& name, std::vector<std::string> listed)
      : RawService(name, {"ServerReflectionInfo"}), listed_(std::move(listed)) {}

 private:
  ServerStream::Reactor* Accept(int method, ServerStream& stream) override;

  const std::vector<std::string> listed_;
};

}  // namespace matlane::server

#endif  // MATLANE_SERVER_RPC_REFLECTION_SERVICE_H_
