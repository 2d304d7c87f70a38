// A tar archive of Matrix Market files, as the SuiteSparse collection gives them out.

#include <archive.h>
#include <archive_entry.h>

#include <cerrno>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "absl/strings/match.h"
#include "base/status.h"
#include "tensor/io/compression.h"
#include "tensor/io/entries.h"
#include "tensor/io/formats.h"

namespace matlane::io {
namespace {

// One pass through an archive. libarchive gets it already inflated, since its own gzip filter
// ignores the checksum. Each call takes the Reserve that may stop it.
class TarReader {
 public:
  explicit TarReader(const Input& input) : source_(TextOf(input)) {
    archive_read_support_format_tar(archive_.get());
  }

  // The number of the current member, from 0.
  int64_t position() const { return position_; }
  // Whether it can go on.
  bool healthy() const { return status_.ok(); }

  // Moves to the next member and gives its path, which is empty unless it is a regular file.
  absl::StatusOr<std::optional<std::string>> Next(const Reserve& reserve) {
    reserve_ = &reserve;
    if (position_++ < 0 &&
        archive_read_open(archive_.get(), this, nullptr, Serve, nullptr) != ARCHIVE_OK) {
      return Failure();
    }
    archive_entry* entry = nullptr;
    const int code = archive_read_next_header(archive_.get(), &entry);
    if (code == ARCHIVE_EOF) return std::optional<std::string>();
    if (code != ARCHIVE_OK && code != ARCHIVE_WARN) return Failure();
    const bool regular = archive_entry_filetype(entry) == AE_IFREG;
    const char* path = archive_entry_pathname(entry);
    return std::optional<std::string>(regular && path != nullptr ? path : "");
  }

  // The current member's text.
  TextSource Member(const Reserve& reserve) {
    reserve_ = &reserve;
    return [this](std::string& text) {
      constexpr size_t kPiece = 16 << 10;
      const size_t before = text.size();
      text.resize(before + kPiece);
      const la_ssize_t count = archive_read_data(archive_.get(), text.data() + before, kPiece);
      if (count < 0) return Failure();
      text.resize(before + count);
      return absl::OkStatus();
    };
  }

  // Reads on to gzip's checksum.
  absl::Status Finish(const Reserve& reserve) {
    reserve_ = &reserve;
    while (Refill() && !piece_.empty()) continue;
    return status_;
  }

 private:
  static la_ssize_t Serve(archive* archive, void* self, const void** data) {
    TarReader& reader = *static_cast<TarReader*>(self);
    if (!reader.Refill()) {
      archive_set_error(archive, EIO, "cannot read");
      return ARCHIVE_FATAL;
    }
    *data = reader.piece_.data();
    return std::ssize(reader.piece_);
  }

  bool Refill() {
    piece_.clear();
    status_.Update((*reserve_)(0));
    if (status_.ok()) status_ = source_(piece_);
    return status_.ok();
  }

  absl::Status Failure() {
    const char* cause = archive_error_string(archive_.get());
    status_.Update(Invalid("this is not a tar archive, or it is damaged: ",
                           absl::CHexEscape(cause != nullptr ? cause : "it ends early")));
    return status_;
  }

  TextSource source_;
  std::string piece_;
  const Reserve* reserve_ = nullptr;
  absl::Status status_;
  int64_t position_ = -1;
  std::unique_ptr<archive, int (*)(archive*)> archive_ = {archive_read_new(), archive_read_free};
};

class TarFile : public Archive {
 public:
  explicit TarFile(Input input) : input_(std::move(input)) {}

  absl::Status ListMatrices(const Reserve& reserve) {
    constexpr int64_t kBytesPerMember = 512;
    Allowance allowance(reserve);
    TarReader reader(input_);
    int main_candidates = 0;
    while (true) {
      ASSIGN_OR_RETURN(const std::optional<std::string> member, reader.Next(reserve));
      if (!member) break;
      const std::filesystem::path path = *member;
      const std::string key = path.stem();
      // macOS adds a hidden shadow of each file.
      if (!absl::EqualsIgnoreCase(path.extension().native(), ".mtx") || key[0] == '.') continue;
      RETURN_IF_ERROR(allowance.Spend(kBytesPerMember + 4 * std::ssize(key)));
      if (!AddKey(key)) return Invalid("the archive has two matrices named ", Quoted(key));
      positions_[key] = reader.position();
      // NAME/NAME.mtx comes with others, such as its right-hand side NAME/NAME_b.mtx.
      if (path.parent_path().filename() == key && main_candidates++ == 0) main_key_ = key;
    }
    if (main_candidates > 1) main_key_.reset();
    RETURN_IF_ERROR(reader.Finish(reserve));
    if (!keys().empty()) return absl::OkStatus();
    return Invalid("the archive holds no .mtx file; from SuiteSparse, take the Matrix Market form");
  }

  absl::StatusOr<Description> Describe(const std::string& key, const Reserve& reserve) override {
    return Parse(key, reserve, DescribeMatrixMarket);
  }

 private:
  absl::StatusOr<Tensor> ReadKey(const std::string& key, const Reserve& reserve) override {
    return Parse(key, reserve, ParseMatrixMarket);
  }

  // Goes on from the last member read if it can, so that reading them all in order is one pass.
  template <typename T>
  absl::StatusOr<T> Parse(const std::string& key, const Reserve& reserve,
                          absl::StatusOr<T> (*parse)(TextSource, const Reserve&)) {
    const int64_t position = positions_.at(key);
    std::unique_ptr<TarReader> reader = std::move(last_reader_);
    if (!reader || reader->position() >= position) reader = std::make_unique<TarReader>(input_);
    while (reader->position() < position) {
      ASSIGN_OR_RETURN(const std::optional<std::string> member, reader->Next(reserve));
      if (!member) return absl::DataLossError("the file changed while it was being read");
    }
    absl::StatusOr<T> result = parse(reader->Member(reserve), reserve);
    if (reader->healthy()) last_reader_ = std::move(reader);
    return result;
  }

  Input input_;
  std::map<std::string, int64_t> positions_;
  std::unique_ptr<TarReader> last_reader_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Archive>> OpenTar(const Input& input, const Reserve& reserve) {
  auto file = std::make_unique<TarFile>(input);
  RETURN_IF_ERROR(file->ListMatrices(reserve));
  return file;
}

}  // namespace matlane::io
