#ifndef MATLANE_CLIENT_CPP_REQUEST_H_
#define MATLANE_CLIENT_CPP_REQUEST_H_

#include <google/protobuf/message.h>

#include "matlane/operators.h"

namespace matlane::internal {

struct Request {
  // The RPC's name.
  const char* method;
  const google::protobuf::Message& message;
  const CallOptions& call;
};

}  // namespace matlane::internal

#endif  // MATLANE_CLIENT_CPP_REQUEST_H_
