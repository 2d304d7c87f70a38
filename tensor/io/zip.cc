#include "tensor/io/zip.h"

#include <zip.h>

#include <algorithm>
#include <cerrno>
#include <memory>

#include "absl/cleanup/cleanup.h"
#include "base/status.h"
#include "tensor/io/compression.h"
#include "tensor/io/formats.h"
#include "tensor/sizes.h"

namespace matlane::io {
namespace {

struct ZipError : zip_error_t {
  ZipError() { zip_error_init(this); }
  ZipError(const ZipError&) = delete;
  ZipError& operator=(const ZipError&) = delete;
  ~ZipError() { zip_error_fini(this); }
};

// An archive that libzip reads from an Input.
struct OpenZip {
  static zip_int64_t Serve(void* self, void* data, zip_uint64_t length, zip_source_cmd_t command) {
    auto& z = *static_cast<OpenZip*>(self);
    switch (command) {
      case ZIP_SOURCE_SUPPORTS:
        return ZIP_SOURCE_SUPPORTS_SEEKABLE;
      case ZIP_SOURCE_STAT:
        static_cast<zip_stat_t*>(data)->size = z.input.size();
        static_cast<zip_stat_t*>(data)->valid |= ZIP_STAT_SIZE;
        return sizeof(zip_stat_t);
      case ZIP_SOURCE_READ:
        length = std::min<zip_uint64_t>(length, z.input.size() - z.offset);
        if (z.ReserveDirectory(static_cast<int64_t>(length)) &&
            z.input.Read(z.offset, {static_cast<char*>(data), length}).ok()) {
          z.offset += static_cast<int64_t>(length);
          return static_cast<int64_t>(length);
        }
        zip_error_set(&z.error, ZIP_ER_READ, EIO);
        return -1;
      case ZIP_SOURCE_SEEK: {
        const int64_t offset =
            zip_source_seek_compute_offset(z.offset, z.input.size(), data, length, &z.error);
        if (offset < 0) return -1;
        z.offset = offset;
        return 0;
      }
      case ZIP_SOURCE_TELL:
        return z.offset;
      case ZIP_SOURCE_ERROR:
        return zip_error_to_data(&z.error, data, length);
      default:
        return 0;
    }
  }

  explicit OpenZip(Input input) : input(std::move(input)) {}

  // While it opens the archive, libzip reads the directory and little else.
  bool ReserveDirectory(int64_t bytes) {
    // Its tables and ours take about this much for each byte of the directory.
    constexpr int64_t kGrowth = 16;
    if (while_opening != nullptr) refusal.Update((*while_opening)(bytes * kGrowth));
    return refusal.ok();
  }

  const Reserve* while_opening = nullptr;
  absl::Status refusal;
  Input input;
  int64_t offset = 0;
  ZipError error;
  std::unique_ptr<zip_t, void (*)(zip_t*)> archive = {nullptr, zip_discard};
};

absl::Status Damaged(const char* cause) { return Invalid("the zip archive is damaged: ", cause); }

absl::StatusOr<Input> OpenMember(const std::shared_ptr<OpenZip>& zip, const zip_stat_t& stat) {
  constexpr uint64_t kDeflatesBestRatio = 1032;
  if ((stat.comp_method == ZIP_CM_STORE && stat.size != stat.comp_size) ||
      (stat.comp_method == ZIP_CM_DEFLATE && stat.size / kDeflatesBestRatio > stat.comp_size)) {
    return Invalid("the member declares ", stat.size, " bytes, which its ", stat.comp_size,
                   " cannot hold");
  }
  const int64_t size = static_cast<int64_t>(std::min<uint64_t>(stat.size, kTooLarge));
  zip_file_t* opened = zip_fopen_index(zip->archive.get(), stat.index, 0);
  if (opened == nullptr) return Invalid("cannot be unzipped: ", zip_strerror(zip->archive.get()));
  // The deleter keeps the archive open for as long as the member is.
  const std::shared_ptr<zip_file_t> file(opened, [zip](zip_file_t* f) { zip_fclose(f); });
  return Input(size, [file, size](int64_t offset, std::span<char> into) {
    const bool last = offset + std::ssize(into) == size;
    while (!into.empty()) {
      // zlib counts in 32 bits.
      const int64_t count =
          zip_fread(file.get(), into.data(), std::min<size_t>(into.size(), 1 << 30));
      if (count < 0) return Damaged(zip_file_strerror(file.get()));
      if (count == 0) return Damaged("a member is shorter than it declares");
      into = into.subspan(count);
    }
    char beyond = 0;
    const int64_t count = last ? zip_fread(file.get(), &beyond, 1) : 0;
    if (count == 0) return absl::OkStatus();
    return Damaged(count < 0 ? zip_file_strerror(file.get())
                             : "a member is longer than it declares");
  });
}

}  // namespace

absl::StatusOr<std::map<std::string, ZipMember>> ListZip(const Input& input,
                                                         const Reserve& reserve) {
  const auto zip = std::make_shared<OpenZip>(input);
  ZipError error;
  zip_source_t* source = zip_source_function_create(OpenZip::Serve, zip.get(), &error);
  zip->while_opening = &reserve;
  if (source != nullptr) zip->archive.reset(zip_open_from_source(source, ZIP_RDONLY, &error));
  if (zip->archive == nullptr) zip_source_free(source);
  zip->while_opening = nullptr;
  RETURN_IF_ERROR(zip->refusal);
  if (zip->archive == nullptr || input.size() == 0) {
    return Invalid("this is not a zip archive, or its end is missing (", zip_error_strerror(&error),
                   ")");
  }

  std::map<std::string, ZipMember> members;
  int64_t compressed = 0;
  for (int64_t i = 0; i < zip_get_num_entries(zip->archive.get(), 0); ++i) {
    zip_stat_t stat;
    if (zip_stat_index(zip->archive.get(), i, 0, &stat) != 0) {
      return Damaged(zip_strerror(zip->archive.get()));
    }
    compressed = SatAdd(compressed, std::min<uint64_t>(stat.comp_size, kTooLarge));
    if (!members.emplace(stat.name, [zip, stat] { return OpenMember(zip, stat); }).second) {
      return Invalid("the archive has two members named ", Quoted(stat.name));
    }
  }
  if (compressed > input.size()) {
    return Invalid("the members declare ", compressed, " bytes, but the file has ", input.size());
  }
  return members;
}

absl::StatusOr<std::string> Zip(const std::vector<std::pair<std::string, std::string>>& members) {
  absl::Status failed = Exhausted("there is not enough memory to make the zip archive");
  zip_source_t* output = zip_source_buffer_create(nullptr, 0, 0, nullptr);
  const absl::Cleanup free_output = [&] { zip_source_free(output); };
  std::unique_ptr<zip_t, void (*)(zip_t*)> archive(
      zip_open_from_source(output, ZIP_TRUNCATE, nullptr), zip_discard);
  if (archive == nullptr) return failed;
  zip_source_keep(output);
  for (const auto& [name, contents] : members) {
    zip_source_t* source = zip_source_buffer(archive.get(), contents.data(), contents.size(), 0);
    const int64_t index = zip_file_add(archive.get(), name.c_str(), source, 0);
    if (index < 0) {
      zip_source_free(source);
      return failed;
    }
    zip_set_file_compression(archive.get(), index, ZIP_CM_DEFLATE, kDeflateLevel);
    // One fixed day, so that equal tensors give equal files.
    constexpr uint16_t kFirstOfJanuary1980 = 1 << 5 | 1;
    zip_file_set_dostime(archive.get(), index, 0, kFirstOfJanuary1980, 0);
  }
  if (zip_close(archive.get()) != 0) return failed;
  std::ignore = archive.release();

  zip_stat_t stat;
  if (zip_source_stat(output, &stat) != 0 || zip_source_open(output) != 0) return failed;
  std::string bytes(stat.size, '\0');
  if (zip_source_read(output, bytes.data(), bytes.size()) != std::ssize(bytes)) return failed;
  return bytes;
}

}  // namespace matlane::io
