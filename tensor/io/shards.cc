// A checkpoint in several .safetensors files, as Hugging Face saves it.

#include <filesystem>
#include <memory>
#include <set>
#include <string>
#include <utility>

#include "absl/strings/match.h"
#include "base/status.h"
#include "tensor/io/formats.h"
#include "tensor/io/json.h"
#include "tensor/sizes.h"

namespace matlane::io {
namespace {

namespace fs = std::filesystem;

class ShardedCheckpoint : public Archive {
 public:
  absl::Status ListKeys(const Json& weight_map, const fs::path& folder, const Reserve& reserve) {
    if (!weight_map.is_object())
      return Invalid("the index is damaged: weight_map is not an object");
    RETURN_IF_ERROR(reserve(SatMul(std::ssize(weight_map), std::ssize(folder.native()))));
    std::set<std::pair<std::string, std::string>> by_shard;
    for (const auto& item : weight_map.items()) {
      const fs::path shard = fs::path(item.value().get<std::string>()).lexically_normal();
      if (shard.empty() || shard.is_absolute() || *shard.begin() == ".." ||
          absl::StrContains(shard.native(), '\0')) {
        return Invalid("shard ", Quoted(shard.native()), " is not within the index's folder");
      }
      shards_[item.key()] = folder / shard;
      by_shard.emplace(shard, item.key());
    }
    for (const auto& shard_and_key : by_shard) AddKey(shard_and_key.second);
    return absl::OkStatus();
  }

  absl::StatusOr<Description> Describe(const std::string& key, const Reserve& reserve) override {
    RETURN_IF_ERROR(OpenShardOf(key, reserve));
    return WithContext(ShardName(key), shard_->Describe(key, reserve));
  }

 private:
  absl::StatusOr<Tensor> ReadKey(const std::string& key, const Reserve& reserve) override {
    RETURN_IF_ERROR(OpenShardOf(key, reserve));
    return WithContext(ShardName(key), shard_->Read(key, reserve));
  }

  std::string ShardName(const std::string& key) const {
    return "shard " + Quoted(fs::path(shards_.at(key)).filename().native());
  }

  absl::Status OpenShardOf(const std::string& key, const Reserve& reserve) {
    const std::string& path = shards_.at(key);
    if (path == shard_path_) return absl::OkStatus();
    ASSIGN_OR_RETURN(const Input input, WithContext(ShardName(key), Input::Open(path)));
    ASSIGN_OR_RETURN(shard_, WithContext(ShardName(key), OpenSafetensors(input, reserve)));
    shard_path_ = path;
    return absl::OkStatus();
  }

  // Only the last one used is open.
  std::unique_ptr<Archive> shard_;
  std::string shard_path_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Archive>> OpenShardIndex(const Input& input,
                                                        const std::string& folder,
                                                        const Reserve& reserve) {
  if (input.size() > kLongestJson) return Invalid("the index is longer than 100 MB");
  RETURN_IF_ERROR(reserve(input.size()));
  ASSIGN_OR_RETURN(const std::string text, input.Text(0, input.size()));
  return Guarded("the index", [&]() -> absl::StatusOr<std::unique_ptr<Archive>> {
    ASSIGN_OR_RETURN(const Json index, ParseJson(text, reserve));
    auto checkpoint = std::make_unique<ShardedCheckpoint>();
    RETURN_IF_ERROR(checkpoint->ListKeys(index.at("weight_map"), folder, reserve));
    return checkpoint;
  });
}

}  // namespace matlane::io
