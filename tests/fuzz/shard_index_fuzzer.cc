#include <filesystem>

#include "absl/strings/match.h"
#include "tensor/io/formats.h"
#include "tests/fuzz/files.h"
#include "tests/fuzz/fuzzer.h"

namespace matlane::fuzz {

std::vector<std::string> Seeds() {
  return {
      R"({"metadata": {"total_size": 8}, "weight_map": {"a.b": "m-1.safetensors", "c": "x/y"}})",
      R"({"weight_map": {"\u00e9": "./x/../y", "": "z"}})", R"({"weight_map": {}})"};
}

void Try(const std::string& bytes) {
  // No shard is opened, so the folder need not exist.
  const auto archive = io::OpenShardIndex(bytes, "/folder", SmallMemory());
  if (!archive.ok()) return;
  Require((*archive)->keys().size() == (*archive)->shards().size(), "each key has a shard");
  for (const auto& [key, shard] : (*archive)->shards()) {
    // The system ends a path at its first zero byte.
    const std::filesystem::path path = shard.substr(0, shard.find('\0'));
    Require(absl::StartsWith(path.lexically_normal().native(), "/folder/"),
            "each shard lies within the folder");
  }
}

}  // namespace matlane::fuzz
