#ifndef MATLANE_SERVER_STORE_PRELOADER_H_
#define MATLANE_SERVER_STORE_PRELOADER_H_

#include <filesystem>
#include <map>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/store/file_loader.h"
#include "server/store/folder_watch.h"
#include "server/store/store.h"

namespace matlane::server {

// Keeps the store's preloaded tensors and programs equal to the tensor files in a folder. A file is
// taken only when it is whole. For one thread at a time.
class Preloader {
 public:
  Preloader(const std::string& folder, Store& store, kernels::Backend& backend,
            MemoryBudget& budget, MemoryBudget& all_residents);

  // The first load. It leaves the files that are being written to Refresh.
  absl::Status Start();

  // Loads the files that are new or changed, and drops those that are gone. A damaged file leaves
  // its old contents in place. The result is an error for as long as the folder or a file is
  // unusable.
  absl::Status Refresh(const std::stop_token& stop);

 private:
  struct File {
    // How it has looked since `changed_at`.
    std::optional<FolderWatch::Stamp> seen;
    Clock::time_point changed_at;
    FolderWatch::Writers writers = FolderWatch::Writers::kNone;
    // How it looked when it was last read, and what came of that.
    std::optional<FolderWatch::Stamp> read;
    absl::Status problem;
    // Absent while callers get an error instead.
    std::optional<LoadedFile> loaded;
    // When to read it again, if the problem may pass.
    Clock::time_point retry_at = kNever;
    Clock::duration retry_wait = {};

    bool settled(Clock::time_point now) const;
  };

  // Brings files_ up to date with the folder, without reading any of them.
  absl::Status Scan();
  // The files that are to be read now, in order.
  std::vector<std::string> DueFiles() const;
  void Reload(const std::string& name, const std::stop_token& stop);
  void Publish();
  // `not_loaded` has the error for each file that is not.
  void PublishPrograms(const std::map<std::string, absl::Status>& not_loaded);

  const std::filesystem::path folder_;
  Store& store_;
  FileLoader loader_;
  FolderWatch watch_;
  // By name in the folder.
  std::map<std::string, File> files_;
  bool unpublished_ = false;
  // Two files give one name.
  absl::Status clash_;
};

}  // namespace matlane::server

#endif  // MATLANE_SERVER_STORE_PRELOADER_H_
