#ifndef MATLANE_TESTS_CPP_CLIENT_FAKE_PROGRAM_SERVER_H_
#define MATLANE_TESTS_CPP_CLIENT_FAKE_PROGRAM_SERVER_H_

#include <set>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "base/mutex.h"
#include "matlane/v1/service.pb.h"
#include "tests/cpp_client/fake_service.h"

namespace matlane {

// Speaks the protocol of prepared programs on loopback, in RunProgram and Execute, and records what
// it is sent. It computes nothing: every run gives one empty tensor. Thread-safe.
class FakeProgramServer {
 public:
  enum class Mode { kKeepsPrograms, kHasNoRoom, kPredatesNames };

  FakeProgramServer();

  const std::string& address() const { return service_.address(); }

  // As if restarted: it forgets its programs.
  void Reset(Mode mode = Mode::kKeepsPrograms);
  // The answer to every run of a known program from now on.
  void FailWith(absl::Status error);

  // The requests since the last call of this.
  std::vector<v1::RunProgramRequest> TakeRequests();

 private:
  absl::StatusOr<std::string> Answer(const std::string& method, const std::string& bytes);
  absl::Status Run(const v1::RunProgramRequest& request, v1::OperatorReply& reply);

  Mutex mutex_;
  Mode mode_ ABSL_GUARDED_BY(mutex_) = Mode::kKeepsPrograms;
  absl::Status error_ ABSL_GUARDED_BY(mutex_);
  std::set<std::string> names_ ABSL_GUARDED_BY(mutex_);
  std::vector<v1::RunProgramRequest> requests_ ABSL_GUARDED_BY(mutex_);
  FakeService service_;
};

}  // namespace matlane

#endif  // MATLANE_TESTS_CPP_CLIENT_FAKE_PROGRAM_SERVER_H_
