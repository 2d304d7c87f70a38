// The archives are not compressed, since gzip's checksum would stop almost every change.

#include <archive.h>
#include <archive_entry.h>

#include <utility>

#include "tensor/io/formats.h"
#include "tests/fuzz/files.h"
#include "tests/fuzz/fuzzer.h"

namespace matlane::fuzz {
namespace {

std::string Tar(int format, const std::vector<std::pair<const char*, std::string>>& members) {
  std::string bytes(1 << 16, '\0');
  size_t used = 0;
  archive* writer = archive_write_new();
  archive_write_set_format(writer, format);
  archive_write_set_bytes_per_block(writer, 0);
  archive_write_open_memory(writer, bytes.data(), bytes.size(), &used);
  for (const auto& [path, contents] : members) {
    archive_entry* entry = archive_entry_new();
    archive_entry_set_pathname(entry, path);
    archive_entry_set_filetype(entry, AE_IFREG);
    archive_entry_set_size(entry, std::ssize(contents));
    archive_write_header(writer, entry);
    archive_write_data(writer, contents.data(), contents.size());
    archive_entry_free(entry);
  }
  archive_write_free(writer);
  bytes.resize(used);
  Require(io::OpenTar(bytes, NoLimit).ok(), "the sample is an archive");
  return bytes;
}

}  // namespace

std::vector<std::string> Seeds() {
  const std::vector<std::string> matrices = SampleFiles(io::EncodeMatrixMarket);
  return {Tar(ARCHIVE_FORMAT_TAR_GNUTAR, {{"a/a_b.mtx", matrices[0]}, {"a/a.mtx", matrices[1]}}),
          Tar(ARCHIVE_FORMAT_TAR_USTAR, {{"notes.txt", "text"}, {"b.mtx", matrices.back()}}),
          Tar(ARCHIVE_FORMAT_TAR_PAX_INTERCHANGE, {{"c/c.mtx", matrices[2]}})};
}

void Try(const std::string& bytes) {
  const auto archive = io::OpenTar(bytes, SmallMemory());
  if (!archive.ok()) return;
  if (const auto matrix = ReadAll(**archive); matrix.ok()) RequireMatrixMarketRoundTrip(*matrix);
}

}  // namespace matlane::fuzz
