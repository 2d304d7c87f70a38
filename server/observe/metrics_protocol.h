#ifndef MATLANE_SERVER_OBSERVE_METRICS_PROTOCOL_H_
#define MATLANE_SERVER_OBSERVE_METRICS_PROTOCOL_H_

#include <functional>
#include <string>

#include "server/access/acceptor.h"

namespace matlane::server {

// Answers GET /metrics with `render`'s text, once for each connection. prometheus-cpp's own server
// is shut out by two silent connections, and Debian builds it without IPv6.
Acceptor::Protocol MetricsProtocol(std::function<std::string()> render);

}  // namespace matlane::server

#endif  // MATLANE_SERVER_OBSERVE_METRICS_PROTOCOL_H_
