#include "server/store/folder_watch.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/inotify.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <utility>

#include "absl/cleanup/cleanup.h"

namespace matlane::server {
namespace {

using Writers = FolderWatch::Writers;

// Linux grants a read lease only on a file that nobody has open for writing. Only the file's owner,
// or root, may ask.
Writers WritersByLease(const std::filesystem::path& path) {
  const int file = open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC);
  if (file < 0) return Writers::kUnknown;
  // Closing ends the lease.
  const absl::Cleanup close_file = [file] { close(file); };
  // There a refusal may mean only that the file's server has granted no delegation.
  struct statfs system = {};
  const auto is = [&](uint32_t magic) { return static_cast<uint32_t>(system.f_type) == magic; };
  if (fstatfs(file, &system) != 0 || is(NFS_SUPER_MAGIC) || is(CIFS_SUPER_MAGIC) ||
      is(SMB2_SUPER_MAGIC)) {
    return Writers::kUnknown;
  }
  // A writer that comes during the lease raises a signal. SIGIO would end the process.
  if (fcntl(file, F_SETSIG, SIGURG) != 0) return Writers::kUnknown;
  if (fcntl(file, F_SETLEASE, F_RDLCK) == 0) return Writers::kNone;
  return errno == EAGAIN ? Writers::kSome : Writers::kUnknown;
}

}  // namespace

FolderWatch::FolderWatch(std::filesystem::path folder)
    : folder_(std::move(folder)), inotify_(inotify_init1(IN_NONBLOCK | IN_CLOEXEC)) {}

FolderWatch::~FolderWatch() {
  if (inotify_ >= 0) close(inotify_);
}

void FolderWatch::Update() {
  // The path may have come to name another folder.
  const int watch =
      inotify_add_watch(inotify_, folder_.c_str(),
                        IN_OPEN | IN_MODIFY | IN_CLOSE | IN_MOVE | IN_DELETE | IN_EXCL_UNLINK);
  if (watch != watch_) {
    inotify_rm_watch(inotify_, std::exchange(watch_, watch));
    activity_.clear();
  }
  alignas(inotify_event) char events[16 << 10];
  for (ssize_t size = 0; (size = read(inotify_, events, sizeof(events))) > 0;) {
    for (const char* next = events; next < events + size;) {
      const auto& event = *reinterpret_cast<const inotify_event*>(next);
      Note(event);
      next += sizeof(event) + event.len;
    }
  }
}

void FolderWatch::Note(const inotify_event& event) {
  if (event.mask & IN_Q_OVERFLOW) {
    for (auto& file : activity_) file.second.opens = 0;
  }
  if (event.wd != watch_ || event.len == 0) return;
  const std::string name = event.name;
  if (event.mask & (IN_MOVE | IN_DELETE)) activity_.erase(name);
  if (event.mask & (IN_MOVED_FROM | IN_DELETE)) return;
  Activity& file = activity_[name];
  if (event.mask & IN_OPEN) ++file.opens;
  if (event.mask & IN_CLOSE) file.opens = std::max(file.opens - 1, 0);
  if (event.mask & IN_MODIFY) file.finished.reset();
  if (event.mask & IN_CLOSE_WRITE) ++file.closed_writers;
  if (event.mask & (IN_CLOSE_WRITE | IN_MOVED_TO)) file.finished = VersionOf(folder_ / name);
}

FolderWatch::Stamp FolderWatch::StampOf(const std::string& name) const {
  const auto file = activity_.find(name);
  return {VersionOf(folder_ / name), file != activity_.end() ? file->second.closed_writers : 0};
}

Writers FolderWatch::WritersOf(const std::string& name) const {
  const Writers writers = WritersByLease(folder_ / name);
  const auto file = activity_.find(name);
  if (writers != Writers::kUnknown || file == activity_.end()) return writers;
  const bool written = file->second.finished != VersionOf(folder_ / name);
  return written && file->second.opens > 0 ? Writers::kSome : Writers::kUnknown;
}

}  // namespace matlane::server
