// Saved programs as the server holds them. Store::programs() has them by name, and a
// RunProgramRequest with `preloaded` set runs one.

#ifndef MATLANE_SERVER_CALL_PRELOADED_PROGRAM_H_
#define MATLANE_SERVER_CALL_PRELOADED_PROGRAM_H_

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "matlane/v1/service.pb.h"
#include "server/queue/memory_budget.h"
#include "server/store/preloaded_tensors.h"

namespace matlane::server {

struct PreparedProgram;

// One version of a saved program. It never changes, and all teams share it.
struct PreloadedProgram {
  // Valid UTF-8, as are the signature's names.
  std::string name;
  // A digest of its signature, steps and weights, in hexadecimal.
  std::string version;
  v1::ProgramSignature signature;

  std::shared_ptr<const PreparedProgram> prepared;
  // The prepared program's inputs. Those that a run supplies are left empty.
  std::vector<Tensor> inputs;
  // For each of those, its place there and in the signature.
  std::vector<std::pair<int, int>> arguments;
  // They pay for the other inputs.
  std::vector<PreloadedTensor> weights;
  // Pays for the rest.
  std::shared_ptr<MemoryBudget::Reservation> charge;
};

}  // namespace matlane::server

#endif  // MATLANE_SERVER_CALL_PRELOADED_PROGRAM_H_
