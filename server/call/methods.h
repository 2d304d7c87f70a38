// The RPCs by number: first the operators, in the order of their table, and then the rest.

#ifndef MATLANE_SERVER_CALL_METHODS_H_
#define MATLANE_SERVER_CALL_METHODS_H_

#include <string>
#include <vector>

#include "server/call/operator_table.h"

namespace matlane::server {

enum class Method {
  kRunProgram,
  kExecute,
  kUpload,
  kDownload,
  kDescribe,
  kRelease,
  kRenewLeases,
  kHoldLeases,
  kOpenLane,
  kDescribeProgram,
  kGetInfo,
};

inline int NumberOf(Method method) {
  return static_cast<int>(Operators().size()) + static_cast<int>(method);
}

inline std::vector<std::string> MethodNames() {
  std::vector<std::string> names;
  for (const Operator& op : Operators()) names.emplace_back(op.name);
  names.insert(names.end(),
               {"RunProgram", "Execute", "Upload", "Download", "Describe", "Release", "RenewLeases",
                "HoldLeases", "OpenLane", "DescribeProgram", "GetInfo"});
  return names;
}

}  // namespace matlane::server

#endif  // MATLANE_SERVER_CALL_METHODS_H_
