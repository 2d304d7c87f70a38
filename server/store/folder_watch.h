#ifndef MATLANE_SERVER_STORE_FOLDER_WATCH_H_
#define MATLANE_SERVER_STORE_FOLDER_WATCH_H_

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>

#include "server/file_version.h"

struct inotify_event;

namespace matlane::server {

// Tells whether a folder's files have changed, or are being written. Their sizes and times cannot:
// a writer may pause, and writes through a mapping need not move the times. For one thread at a
// time.
class FolderWatch {
 public:
  // Differs after any write that this machine can notice.
  struct Stamp {
    FileVersion version;
    int64_t closed_writers = 0;

    bool operator==(const Stamp&) const = default;
  };

  enum class Writers {
    kNone,
    // A process has the file open, or mapped, for writing.
    kSome,
    // None was seen, but one could be elsewhere, or have opened the file before the watch began.
    kUnknown,
  };

  explicit FolderWatch(std::filesystem::path folder);
  FolderWatch(const FolderWatch&) = delete;
  FolderWatch& operator=(const FolderWatch&) = delete;
  ~FolderWatch();

  // Takes in what has happened since the last time. The other two go by that.
  void Update();

  // `name` is that of a file in the folder.
  Stamp StampOf(const std::string& name) const;
  Writers WritersOf(const std::string& name) const;

 private:
  struct Activity {
    // By readers and writers, which inotify tells apart only as they close.
    int opens = 0;
    int64_t closed_writers = 0;
    // As its last writer left it. Absent if it has been written since.
    std::optional<FileVersion> finished;
  };

  void Note(const inotify_event& event);

  const std::filesystem::path folder_;
  const int inotify_;
  int watch_ = -1;
  std::map<std::string, Activity> activity_;
};

}  // namespace matlane::server

#endif  // MATLANE_SERVER_STORE_FOLDER_WATCH_H_
