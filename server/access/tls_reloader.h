#ifndef MATLANE_SERVER_ACCESS_TLS_RELOADER_H_
#define MATLANE_SERVER_ACCESS_TLS_RELOADER_H_

#include <grpcpp/security/server_credentials.h>

#include <atomic>
#include <ctime>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "base/descriptor.h"
#include "server/config.h"
#include "server/file_version.h"

namespace matlane::server {

// Follows the TLS files, and shows gRPC only checked copies of them: its own watcher aborts on an
// empty file, and drops the old pair before it has checked the new one.
class TlsReloader {
 public:
  // `config` must outlive it.
  explicit TlsReloader(const Config& config) : config_(config) {}

  // Takes in what has changed. For whatever cannot be used, the last good version stays. For one
  // thread at a time.
  absl::Status Reload();

  // After a good Reload. They need this object for as long as they are used.
  std::shared_ptr<grpc::ServerCredentials> Credentials() const;

  // Of the certificate in use. Thread-safe.
  std::time_t expiry() const { return expiry_; }

 private:
  // A file in memory that is replaced all at once.
  class Copy {
   public:
    absl::Status Replace(const std::string& text);
    // Empty until it has a text.
    std::string path() const;

   private:
    Descriptor file_;
    std::time_t generation_ = 0;
  };

  absl::Status ReloadPair();
  absl::Status ReloadClientCa();

  const Config& config_;
  // The key and the chain in one file, so that they change together.
  Copy pair_;
  Copy client_ca_;
  // Of the files that those were made from.
  std::optional<std::pair<FileVersion, FileVersion>> pair_version_;
  std::optional<FileVersion> client_ca_version_;
  std::atomic<std::time_t> expiry_ = 0;
};

}  // namespace matlane::server

#endif  // MATLANE_SERVER_ACCESS_TLS_RELOADER_H_
