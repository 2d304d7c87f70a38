#ifndef MATLANE_SERVER_STORE_FILE_LOADER_H_
#define MATLANE_SERVER_STORE_FILE_LOADER_H_

#include <map>
#include <memory>
#include <stop_token>
#include <string>

#include "absl/status/statusor.h"
#include "server/store/store.h"

namespace matlane::server {

struct LoadedFile {
  // "w" for w.npz.
  std::string name;
  // By their full names. An array of no dtype that Matlane has is an error.
  PreloadedTensors::Named tensors;
  // For a checkpoint's index, which has no tensors of its own: each key's shard, as a path.
  std::map<std::string, std::string> shards;
  // Set if it is a saved program, whose weights are no tensors that callers can name.
  std::shared_ptr<const PreloadedProgram> program;
};

// Makes a file's tensors or its program resident at the server's expense, reserving all memory
// before its use.
class FileLoader {
 public:
  FileLoader(const Store& store, kernels::Backend& backend, MemoryBudget& budget,
             MemoryBudget& all_residents);

  // A tensor or a weight that is the same as in `before`, which may be null, is shared with that.
  absl::StatusOr<LoadedFile> Load(const std::string& path, const LoadedFile* before,
                                  const std::stop_token& stop) const;

 private:
  class Loading;

  const Store& store_;
  MemoryBudget& budget_;
  const bool to_gpu_;
  const std::shared_ptr<ResidentMemory> memory_;
};

// The same error, with a message that is UTF-8 whatever the file's name or contents.
absl::Status ForCallers(const absl::Status& error);

}  // namespace matlane::server

#endif  // MATLANE_SERVER_STORE_FILE_LOADER_H_
