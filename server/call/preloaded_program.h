// Saved programs as the server holds them. Store::programs() has them by name, and a
// RunProgramRequest with `preloaded` set runs one.

#ifndef MATLANE_SERVER_CALL_PRELOADED_PROGRAM_H_
#define MATLANE_SERVER_CALL_PRELOADED_PROGRAM_H_

#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "matlane/v1/service.pb.h"
#include "server/call/call.h"

namespace matlane::server {

// One version of a saved program. It never changes, and all teams share it.
struct PreloadedProgram {
  // Valid UTF-8, as are the signature's names.
  std::string name;
  // A digest of its signature, steps and weights, in hexadecimal.
  std::string version;
  v1::ProgramSignature signature;

  // Its inputs are the signature's. The weights are its constants, so a run handles none of them.
  std::shared_ptr<const PreparedProgram> prepared;
  // By version.
  std::map<std::string, PreloadedTensor> weights;
  // Of the weights' arrays, as the file has them.
  std::set<uint32_t> checksums;
  // Pays for all but the weights.
  std::unique_ptr<MemoryBudget::Reservation> charge;
};

// From what a SavedProgramReader gave. It takes the steps out of `saved`.
absl::StatusOr<std::shared_ptr<const PreloadedProgram>> NewPreloadedProgram(
    std::string name, std::string version, v1::SavedProgram& saved,
    std::span<const PreloadedTensor> weights, const Store& store, MemoryBudget& budget);

// For a request with `preloaded` set, after its options have been applied to the call.
absl::StatusOr<PlannedCall> DecodePreloadedRun(v1::RunProgramRequest& request, const Store& store,
                                               Call& call);

// Starts a step's error with the program's name and these inputs' shapes. The caller knows those,
// but not the steps.
absl::Status WithInputs(const PreloadedProgram& program, std::span<const Tensor> inputs,
                        const absl::Status& error);

}  // namespace matlane::server

#endif  // MATLANE_SERVER_CALL_PRELOADED_PROGRAM_H_
