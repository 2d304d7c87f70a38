#include "server/access/tls_reloader.h"

#include <fcntl.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <array>
#include <cerrno>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "absl/time/time.h"
#include "base/status.h"
#include "server/observe/log.h"

namespace matlane::server {
namespace {

constexpr unsigned kCopyRefreshSeconds = 1;

using Bio = std::unique_ptr<BIO, decltype(&BIO_free)>;

// Opening a pipe would block.
bool IsFile(const std::string& path) {
  std::error_code absent;
  return std::filesystem::is_regular_file(path, absent);
}

std::time_t ToTime(const ASN1_TIME* time) {
  std::tm fields = {};
  ASN1_TIME_to_tm(time, &fields);
  return timegm(&fields);
}

std::string FormatTime(std::time_t time) {
  return absl::FormatTime(absl::FromTimeT(time), absl::UTCTimeZone());
}

struct KeyPair {
  std::string pem;
  std::time_t valid_from;
  std::time_t expiry;
};

// The text is written from what was checked, since the files may have changed again.
absl::StatusOr<KeyPair> ReadKeyPair(const std::string& cert, const std::string& key) {
  const std::unique_ptr<SSL_CTX, decltype(&SSL_CTX_free)> tls(SSL_CTX_new(TLS_server_method()),
                                                              SSL_CTX_free);
  // An encrypted key must fail, and not ask for its password.
  SSL_CTX_set_default_passwd_cb(tls.get(), [](char*, int, int, void*) { return 0; });
  if (!IsFile(cert) || SSL_CTX_use_certificate_chain_file(tls.get(), cert.c_str()) != 1) {
    return Invalid("--tls-cert ", cert, " is not a readable PEM certificate");
  }
  if (!IsFile(key) || SSL_CTX_use_PrivateKey_file(tls.get(), key.c_str(), SSL_FILETYPE_PEM) != 1 ||
      SSL_CTX_check_private_key(tls.get()) != 1) {
    return Invalid("--tls-key ", key,
                   " is not a readable, unencrypted PEM key of that certificate");
  }
  const Bio out(BIO_new(BIO_s_mem()), BIO_free);
  PEM_write_bio_PrivateKey(out.get(), SSL_CTX_get0_privatekey(tls.get()), nullptr, nullptr, 0,
                           nullptr, nullptr);
  X509* leaf = SSL_CTX_get0_certificate(tls.get());
  PEM_write_bio_X509(out.get(), leaf);
  STACK_OF(X509)* chain = nullptr;
  SSL_CTX_get0_chain_certs(tls.get(), &chain);
  for (int i = 0; i < sk_X509_num(chain); ++i) {
    PEM_write_bio_X509(out.get(), sk_X509_value(chain, i));
  }
  char* text = nullptr;
  const size_t size = BIO_get_mem_data(out.get(), &text);
  return KeyPair{std::string(text, size), ToTime(X509_get0_notBefore(leaf)),
                 ToTime(X509_get0_notAfter(leaf))};
}

// Whether there is at least one, and none is damaged.
bool HoldsCertificates(const std::string& pem) {
  const Bio in(BIO_new_mem_buf(pem.data(), static_cast<int>(pem.size())), BIO_free);
  int count = 0;
  for (; X509* certificate = PEM_read_bio_X509_AUX(in.get(), nullptr, nullptr, nullptr); ++count) {
    X509_free(certificate);
  }
  return count > 0 && ERR_GET_REASON(ERR_peek_last_error()) == PEM_R_NO_START_LINE;
}

}  // namespace

absl::Status TlsReloader::Copy::Replace(const std::string& text) {
  Descriptor next(memfd_create("matlane-tls", MFD_CLOEXEC));
  // gRPC reads the key and the chain apart, and starts again if the file's time changes meanwhile.
  const std::array<timespec, 2> times = {timespec{0, UTIME_OMIT}, timespec{++generation_, 0}};
  bool done = next.valid() && write(next.get(), text.data(), text.size()) == std::ssize(text) &&
              futimens(next.get(), times.data()) == 0;
  if (done && file_.valid()) {
    done = dup3(next.get(), file_.get(), O_CLOEXEC) >= 0;
  } else if (done) {
    file_ = std::move(next);
  }
  if (done && access(path().c_str(), R_OK) == 0) return absl::OkStatus();
  return absl::UnavailableError("cannot keep a copy of a TLS file under /proc/self/fd: " +
                                std::generic_category().message(errno));
}

std::string TlsReloader::Copy::path() const {
  return file_.valid() ? absl::StrCat("/proc/self/fd/", file_.get()) : "";
}

absl::Status TlsReloader::Reload() {
  if (config_.tls_cert.empty() || config_.tls_key.empty()) {
    return Invalid("TLS needs both --tls-cert and --tls-key");
  }
  absl::Status status = ReloadPair();
  if (!config_.tls_client_ca.empty()) status.Update(ReloadClientCa());
  ERR_clear_error();
  return status;
}

absl::Status TlsReloader::ReloadPair() {
  const std::pair version(VersionOf(config_.tls_cert), VersionOf(config_.tls_key));
  const std::time_t now = std::time(nullptr);
  const bool in_use = now <= expiry_;
  if (version == pair_version_ && in_use) return absl::OkStatus();
  ASSIGN_OR_RETURN(const KeyPair next, ReadKeyPair(config_.tls_cert, config_.tls_key));
  if (now > next.expiry) {
    return Invalid("--tls-cert ", config_.tls_cert, " expired at ", FormatTime(next.expiry));
  }
  if (now < next.valid_from && in_use) {
    return Invalid("--tls-cert ", config_.tls_cert, " is not valid until ",
                   FormatTime(next.valid_from));
  }
  RETURN_IF_ERROR(pair_.Replace(next.pem));
  pair_version_ = version;
  expiry_ = next.expiry;
  Log(Level::kInfo, "the TLS certificate is valid until " + FormatTime(next.expiry));
  return absl::OkStatus();
}

absl::Status TlsReloader::ReloadClientCa() {
  const std::string& path = config_.tls_client_ca;
  const FileVersion version = VersionOf(path);
  if (version == client_ca_version_) return absl::OkStatus();
  std::ostringstream pem;
  if (IsFile(path)) pem << std::ifstream(path).rdbuf();
  if (!HoldsCertificates(pem.str())) {
    return Invalid("--tls-client-ca ", path, " is not a readable PEM certificate");
  }
  RETURN_IF_ERROR(client_ca_.Replace(pem.str()));
  client_ca_version_ = version;
  return absl::OkStatus();
}

// Current gRPC deprecates these calls, and 1.51 has no others.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
std::shared_ptr<grpc::ServerCredentials> TlsReloader::Credentials() const {
  grpc::experimental::TlsServerCredentialsOptions options(
      std::make_shared<grpc::experimental::FileWatcherCertificateProvider>(
          pair_.path(), pair_.path(), client_ca_.path(), kCopyRefreshSeconds));
  options.watch_identity_key_cert_pairs();
  if (!config_.tls_client_ca.empty()) {
    options.watch_root_certs();
    options.set_cert_request_type(GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  }
  return grpc::experimental::TlsServerCredentials(options);
}
#pragma GCC diagnostic pop

}  // namespace matlane::server
