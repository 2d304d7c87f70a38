#include "tensor/io/output_file.h"

#include <fcntl.h>
#include <linux/limits.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <random>

#include "absl/strings/numbers.h"
#include "absl/strings/string_view.h"
#include "base/status.h"

namespace matlane::io {
namespace {

namespace fs = std::filesystem;

absl::Status LastError() { return absl::UnknownError(std::strerror(errno)); }

absl::Status WriteAll(int descriptor, absl::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = write(descriptor, bytes.data(), bytes.size());
    if (count < 0 && errno != EINTR) return LastError();
    if (count > 0) bytes.remove_prefix(count);
  }
  return absl::OkStatus();
}

absl::Status WriteAndClose(int descriptor, absl::string_view bytes) {
  absl::Status status = WriteAll(descriptor, bytes);
  if (close(descriptor) != 0) status.Update(LastError());
  return status;
}

// Gives a draft the same readers and writers as the file `old` at `path`.
bool CopyAccess(const std::string& path, const struct stat& old, int draft) {
  constexpr char kAccessList[] = "system.posix_acl_access";
  if (fchown(draft, old.st_uid, old.st_gid) != 0) return false;
  std::string list(XATTR_SIZE_MAX, '\0');
  const ssize_t size = getxattr(path.c_str(), kAccessList, list.data(), list.size());
  if (size >= 0) {
    if (fsetxattr(draft, kAccessList, list.data(), size, 0) != 0) return false;
  } else if (errno != ENOTSUP) {
    // The draft may have inherited one from its folder.
    if (errno != ENODATA || (fremovexattr(draft, kAccessList) != 0 && errno != ENODATA)) {
      return false;
    }
  }
  return fchmod(draft, old.st_mode & ACCESSPERMS) == 0;
}

}  // namespace

absl::StatusOr<Destination> Destination::Of(const std::string& path) {
  // This also refuses loops of links, and links that the kernel would not follow for this user.
  struct stat file = {};
  const bool exists = stat(path.c_str(), &file) == 0;
  if (!exists && errno != ENOENT && errno != ENOTDIR) return LastError();
  if (S_ISDIR(file.st_mode)) return Invalid("this is a folder");

  std::error_code error;
  fs::path target = path;
  for (int links = 0; links < MAXSYMLINKS && fs::is_symlink(target, error); ++links) {
    int descriptor = 0;
    if (fs::equivalent(target.parent_path(), "/proc/self/fd", error) &&
        absl::SimpleAtoi(target.filename().native(), &descriptor)) {
      return Destination{path, true, descriptor};
    }
    target = target.parent_path() / fs::read_symlink(target, error);
  }
  if (exists && faccessat(AT_FDCWD, path.c_str(), W_OK, AT_EACCESS) != 0) return LastError();
  if (exists && !S_ISREG(file.st_mode)) return Destination{path, true};
  if (target.has_parent_path() && !fs::is_directory(target.parent_path(), error)) {
    return absl::NotFoundError("there is no folder " + target.parent_path().native());
  }
  return Destination{target};
}

absl::Status OutputFile::Prepare(std::string bytes) {
  if (!destination_.is_stream) {
    struct stat old = {};
    const bool exists = stat(destination_.path.c_str(), &old) == 0;
    // Hidden, so that a server which preloads the folder passes over it.
    const std::string name =
        fs::path(destination_.path)
            .replace_filename(absl::StrCat(".matlane.", std::random_device()(), ".part"));
    const int draft = open(name.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                           exists ? S_IRUSR | S_IWUSR : DEFFILEMODE);
    if (draft >= 0) {
      draft_ = name;
      if (!exists || CopyAccess(destination_.path, old, draft)) return WriteAndClose(draft, bytes);
      close(draft);
      RemoveDraft();
    } else if (!exists || (errno != EACCES && errno != EROFS)) {
      return LastError();
    }
  }
  bytes_ = std::move(bytes);
  return absl::OkStatus();
}

absl::Status OutputFile::Commit() {
  if (!draft_.empty()) {
    if (std::rename(draft_.c_str(), destination_.path.c_str()) != 0) return LastError();
    draft_.clear();
    return absl::OkStatus();
  }
  if (destination_.descriptor) return WriteAll(*destination_.descriptor, bytes_);
  const int file = open(destination_.path.c_str(), O_WRONLY | O_TRUNC | O_NOCTTY | O_CLOEXEC);
  return file < 0 ? LastError() : WriteAndClose(file, bytes_);
}

void OutputFile::RemoveDraft() {
  if (!draft_.empty()) std::remove(draft_.c_str());
  draft_.clear();
}

}  // namespace matlane::io
