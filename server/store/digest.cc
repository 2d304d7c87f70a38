#include "server/store/digest.h"

#include <openssl/evp.h>

#include <memory>

#include "base/status.h"
#include "proto/chunks.h"
#include "proto/wire.h"
#include "tensor/arrays.h"

namespace matlane::server {

absl::StatusOr<std::string> DigestOf(const Tensor& tensor, const Reserve& reserve) {
  const std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> sha(EVP_MD_CTX_new(),
                                                                    EVP_MD_CTX_free);
  const std::string outline = OutlineMessage(tensor).ToString();
  bool ok = EVP_DigestInit_ex(sha.get(), EVP_sha256(), nullptr) == 1 &&
            EVP_DigestUpdate(sha.get(), outline.data(), outline.size()) == 1;
  for (ByteCursor rest(tensor); ok && rest.remaining() > 0;) {
    RETURN_IF_ERROR(reserve(0));
    const Buffer piece = rest.Take(kChunkBytes);
    ok = EVP_DigestUpdate(sha.get(), piece.data(), piece.size()) == 1;
  }
  unsigned char digest[EVP_MAX_MD_SIZE];
  unsigned int size = 0;
  if (!ok || EVP_DigestFinal_ex(sha.get(), digest, &size) != 1) {
    return absl::InternalError("OpenSSL could not compute SHA-256");
  }
  return std::string(reinterpret_cast<const char*>(digest), size);
}

}  // namespace matlane::server
