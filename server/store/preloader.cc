#include "server/store/preloader.h"

#include <filesystem>
#include <set>

#include "absl/strings/match.h"
#include "matlane/v1/tensor.pb.h"
#include "tensor/io/tensor_file.h"
#include "tensor/status.h"

namespace matlane::server {
namespace {

// Between attempts at a file that did not fit.
constexpr std::chrono::seconds kRetryInterval(30);

absl::StatusOr<std::set<std::string>> TensorFilesIn(const std::string& folder) {
  std::set<std::string> paths;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    // Hidden files are what editors, macOS and unfinished copies leave behind.
    const bool hidden = entry->path().filename().string().starts_with('.');
    if (!hidden && io::IsTensorFile(entry->path())) paths.insert(entry->path());
  }
  if (error) return Invalid(folder, ": ", error.message());
  return paths;
}

// Protobuf refuses a string that is not UTF-8.
bool FitsInAMessage(const std::string& name) {
  v1::ResidentTensor message;
  message.set_preloaded(name);
  return message.ParseFromString(message.SerializeAsString());
}

}  // namespace

absl::StatusOr<Store::Named> Preloader::Load(const std::string& path,
                                             const FileVersion& version) const {
  MemoryBudget::Reservation reading(budget_);
  RETURN_IF_ERROR(WithContext(path, reading.Resize(version.size)));
  ASSIGN_OR_RETURN(auto tensors, io::ReadNamedTensors(path));
  reading.ShrinkTo(0);
  Store::Named named;
  for (auto& [name, tensor] : tensors) {
    if (!FitsInAMessage(name)) return Invalid(path, ": a tensor's name is not UTF-8");
    // FILE, beside FILE/KEY, is a second name for a file's only tensor.
    if (!named.empty() && !absl::StrContains(named.begin()->first, '/')) {
      named.emplace(name, named.begin()->second);
      continue;
    }
    MemoryBudget::Reservation sorting(budget_);
    ASSIGN_OR_RETURN(tensor, WithContext(path, CheckedForKeeping(name.c_str(), tensor, sorting)));
    sorting.ShrinkTo(0);
    ASSIGN_OR_RETURN(named[name],
                     WithContext(path, memory_->Keep(tensor, ResidentMemory::Place::kDevice)));
  }
  return named;
}

absl::Status Preloader::Publish() const {
  Store::Named all;
  absl::Status status;
  for (const auto& [path, file] : files_) {
    for (const auto& [name, tensor] : file.tensors) {
      if (all.emplace(name, tensor).second) continue;
      status.Update(Invalid(path, ": another file already gives a tensor named \"", name, "\""));
    }
  }
  store_.SetPreloaded(std::move(all));
  return status;
}

absl::StatusOr<bool> Preloader::Refresh() {
  const absl::StatusOr<std::set<std::string>> paths = TensorFilesIn(folder_);
  const bool reported = std::exchange(folder_missing_, !paths.ok());
  if (!paths.ok()) return reported ? absl::StatusOr<bool>(false) : paths.status();

  bool changed =
      std::erase_if(files_, [&](auto& file) { return !paths->contains(file.first); }) > 0;
  const bool retry = Clock::now() >= next_retry_;
  if (retry) next_retry_ = Clock::now() + kRetryInterval;
  absl::Status status;
  for (const std::string& path : *paths) {
    const FileVersion version = VersionOf(path);
    const auto [place, is_new] = files_.try_emplace(path);
    File& file = place->second;
    if (!is_new && file.version == version && !(file.wants_room && retry)) continue;
    absl::StatusOr<Store::Named> tensors = Load(path, version);
    // One that is still being written is read again next time.
    if (!is_new && VersionOf(path) != version) continue;
    file.version = version;
    file.wants_room = absl::IsResourceExhausted(tensors.status());
    status.Update(tensors.status());
    if (tensors.ok()) file.tensors = *std::move(tensors);
    changed = true;
  }
  if (changed) status.Update(Publish());
  RETURN_IF_ERROR(status);
  return changed;
}

}  // namespace matlane::server
