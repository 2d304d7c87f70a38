#ifndef MATLANE_TESTS_CPP_CLIENT_FAKE_PROGRAM_SERVER_H_
#define MATLANE_TESTS_CPP_CLIENT_FAKE_PROGRAM_SERVER_H_

#include <memory>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "matlane/v1/service.pb.h"

namespace matlane {

// Speaks the protocol of prepared programs on loopback, in RunProgram and Execute, and records what
// it is sent. It computes nothing: every run gives one empty tensor. Thread-safe.
class FakeProgramServer {
 public:
  enum class Mode { kKeepsPrograms, kHasNoRoom, kPredatesNames };

  FakeProgramServer();
  ~FakeProgramServer();

  const std::string& address() const;

  // As if restarted: it forgets its programs.
  void Reset(Mode mode = Mode::kKeepsPrograms);
  // The answer to every run of a known program from now on.
  void FailWith(absl::Status error);

  // The requests since the last call of this.
  std::vector<v1::RunProgramRequest> TakeRequests();

 private:
  class Service;
  std::unique_ptr<Service> service_;
};

}  // namespace matlane

#endif  // MATLANE_TESTS_CPP_CLIENT_FAKE_PROGRAM_SERVER_H_
