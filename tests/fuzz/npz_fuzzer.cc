// Checksums would stop almost every change to an archive from reaching the arrays within. So an
// input may also be a list of members, as "#NAME=CONTENTS" each, which is zipped here.

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "tensor/io/formats.h"
#include "tensor/io/zip.h"
#include "tests/fuzz/files.h"
#include "tests/fuzz/fuzzer.h"

namespace matlane::fuzz {
namespace {

std::string Listed(const std::string& archive) {
  std::string list;
  const auto members = io::ListZip(archive, NoLimit).value();
  for (const auto& [name, open] : members) {
    const io::Input member = open().value();
    absl::StrAppend(&list, "#", name, "=", member.Text(0, member.size()).value());
  }
  return list;
}

std::string Zipped(absl::string_view list) {
  std::vector<std::pair<std::string, std::string>> members;
  for (absl::string_view member : absl::StrSplit(list, '#', absl::SkipEmpty())) {
    members.push_back(absl::StrSplit(member, absl::MaxSplits('=', 1)));
  }
  return io::Zip(members).value_or("");
}

std::string Member(const char* key, const Shape& shape, std::vector<int64_t> elements) {
  const DenseTensor array = DenseTensor::FromVector(shape, std::move(elements)).value();
  return absl::StrCat("#", key, ".npy=", io::EncodeNpy(array).value());
}

}  // namespace

std::vector<std::string> Seeds() {
  std::vector<std::string> seeds;
  for (const std::string& file : SampleFiles(io::EncodeNpz)) {
    seeds.push_back(file);
    seeds.push_back(Listed(file));
  }
  // What only SciPy writes.
  seeds.push_back("#format.npy=" + io::EncodeNpyWord("dia") + Member("shape", {2}, {2, 2}) +
                  Member("offsets", {2}, {0, -1}) + Member("data", {2, 2}, {1, 2, 3, 4}));
  seeds.push_back("#format.npy=" + io::EncodeNpyWord("csr") + Member("shape", {1}, {5}) +
                  Member("indptr", {2}, {0, 1}) + Member("indices", {2}, {3, 0}) +
                  Member("data", {2}, {1, 2}));
  return seeds;
}

void Try(const std::string& bytes) {
  const auto archive =
      io::OpenNpz(absl::StartsWith(bytes, "#") ? Zipped(bytes) : bytes, SmallMemory());
  if (!archive.ok()) return;
  const auto read = ReadAll(**archive);
  if (!read.ok()) return;
  const Tensor& tensor = *read;
  Use(tensor);
  // SciPy has no sparse float16, so we read it but do not write it.
  if (tensor.sparse() != nullptr && IsHalf(tensor.dtype())) return;
  RequireRoundTrip(tensor, io::EncodeNpz, [](const std::string& file) {
    return io::OpenNpz(file, NoLimit).value()->Read("", NoLimit);
  });
}

}  // namespace matlane::fuzz
