#ifndef MATLANE_SERVER_FILE_VERSION_H_
#define MATLANE_SERVER_FILE_VERSION_H_

#include <sys/stat.h>

#include <cstdint>
#include <string>

namespace matlane::server {

// Changes when a file is rewritten or replaced, also through a link. All zeros if there is no file.
struct FileVersion {
  uint64_t inode = 0;
  int64_t size = 0;
  int64_t changed_seconds = 0;
  int64_t changed_nanoseconds = 0;

  bool operator==(const FileVersion&) const = default;
};

inline FileVersion VersionOf(const std::string& path) {
  struct stat file = {};
  if (stat(path.c_str(), &file) != 0) return {};
  return {file.st_ino, file.st_size, file.st_ctim.tv_sec, file.st_ctim.tv_nsec};
}

}  // namespace matlane::server

#endif  // MATLANE_SERVER_FILE_VERSION_H_
