#ifndef MATLANE_SERVER_STORE_PRELOADER_H_
#define MATLANE_SERVER_STORE_PRELOADER_H_

#include <map>
#include <memory>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "server/file_version.h"
#include "server/store/store.h"

namespace matlane::server {

// Keeps the store's preloaded tensors equal to the tensor files in a folder. For one thread at a
// time.
class Preloader {
 public:
  Preloader(std::string folder, Store& store, std::shared_ptr<ResidentMemory> memory,
            MemoryBudget& budget)
      : folder_(std::move(folder)), store_(store), memory_(std::move(memory)), budget_(budget) {}

  // Loads the files that are new or changed, drops those that are gone, and says whether there were
  // any. A file that cannot be used leaves its old tensors in place, and is reported once.
  absl::StatusOr<bool> Refresh();

 private:
  struct File {
    FileVersion version;
    Store::Named tensors;
    // It did not fit, and may yet.
    bool wants_room = false;
  };

  absl::StatusOr<Store::Named> Load(const std::string& path, const FileVersion& version) const;
  absl::Status Publish() const;

  const std::string folder_;
  Store& store_;
  const std::shared_ptr<ResidentMemory> memory_;
  MemoryBudget& budget_;
  std::map<std::string, File> files_;
  Clock::time_point next_retry_;
  bool folder_missing_ = false;
};

}  // namespace matlane::server

#endif  // MATLANE_SERVER_STORE_PRELOADER_H_
