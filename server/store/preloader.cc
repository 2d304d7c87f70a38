#include "server/store/preloader.h"

#include <algorithm>
#include <set>
#include <thread>

#include "absl/strings/match.h"
#include "base/status.h"
#include "server/observe/log.h"
#include "tensor/io/tensor_file.h"

namespace matlane::server {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using Writers = FolderWatch::Writers;

// How long a file must stay as it is. Some writers close and reopen theirs, and some are on other
// machines.
constexpr Clock::duration kSettlingTime = 900ms;

// Between attempts at a file that did not fit, or could not be read.
constexpr Clock::duration kFirstRetryWait = 250ms;
constexpr Clock::duration kLongestRetryWait = 30s;

absl::StatusOr<std::set<std::string>> CandidatesIn(const fs::path& folder) {
  std::set<std::string> names;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    const std::string name = entry->path().filename();
    // Hidden files are what editors, macOS and unfinished copies leave behind.
    if (name.starts_with('.') || !io::MayBeTensorFile(name)) continue;
    // A broken link stays, to be reported.
    std::error_code broken;
    if (entry->is_regular_file(broken) || broken) names.insert(name);
  }
  if (error) return Invalid(folder.string(), ": ", error.message());
  return names;
}

std::string FileNameOf(const std::string& path) { return fs::path(path).filename(); }

}  // namespace

bool Preloader::File::settled(Clock::time_point now) const {
  return writers != Writers::kSome && now - changed_at >= kSettlingTime;
}

Preloader::Preloader(const std::string& folder, Store& store, kernels::Backend& backend,
                     MemoryBudget& budget, MemoryBudget& all_residents)
    : folder_(folder),
      store_(store),
      loader_(store, backend, budget, all_residents),
      watch_(folder) {}

absl::Status Preloader::Start() {
  RETURN_IF_ERROR(Scan());
  const auto uncertain = [](const auto& file) { return file.second.writers == Writers::kUnknown; };
  if (std::any_of(files_.begin(), files_.end(), uncertain)) {
    std::this_thread::sleep_for(kSettlingTime);
  } else {
    for (auto& file : files_) file.second.changed_at -= kSettlingTime;
  }
  return Refresh({});
}

absl::Status Preloader::Refresh(const std::stop_token& stop) {
  RETURN_IF_ERROR(Scan());
  for (const std::string& name : DueFiles()) Reload(name, stop);
  if (unpublished_) Publish();
  for (const auto& [name, file] : files_) {
    // A .txt or a .gz need not be meant as a tensor.
    if (io::IsTensorFile(name)) RETURN_IF_ERROR(file.problem);
  }
  return clash_;
}

absl::Status Preloader::Scan() {
  watch_.Update();
  ASSIGN_OR_RETURN(const std::set<std::string> names, CandidatesIn(folder_));
  unpublished_ |=
      std::erase_if(files_, [&](auto& file) { return !names.contains(file.first); }) > 0;
  for (const std::string& name : names) {
    File& file = files_[name];
    unpublished_ |= !file.seen;
    const FolderWatch::Stamp stamp = watch_.StampOf(name);
    if (file.seen != stamp) file.changed_at = Clock::now();
    file.seen = stamp;
    if (file.read == stamp && file.retry_at == kNever) continue;
    const Writers before = std::exchange(file.writers, watch_.WritersOf(name));
    if (file.writers == Writers::kSome && before != Writers::kSome && io::IsTensorFile(name)) {
      Log(Level::kInfo,
          absl::StrCat("--preload: waiting for the writer of ", name, " to close it"));
    }
  }
  return absl::OkStatus();
}

std::vector<std::string> Preloader::DueFiles() const {
  const Clock::time_point now = Clock::now();
  const auto unsettled = [&](const auto& shard) {
    const auto file = files_.find(FileNameOf(shard.second));
    return file != files_.end() && !file->second.settled(now);
  };
  // The shards of a checkpoint change together.
  std::set<std::string> held_back;
  for (const auto& entry : files_) {
    const File& index = entry.second;
    if (!index.loaded) continue;
    const std::map<std::string, std::string>& shards = index.loaded->shards;
    if (std::none_of(shards.begin(), shards.end(), unsettled)) continue;
    held_back.insert(entry.first);
    for (const auto& shard : shards) held_back.insert(FileNameOf(shard.second));
  }
  std::vector<std::string> due;
  for (const auto& [name, file] : files_) {
    const bool wanted = file.read != file.seen || now >= file.retry_at;
    if (wanted && file.settled(now) && !held_back.contains(name)) due.push_back(name);
  }
  // Memory goes first to the files that are surely meant.
  std::stable_partition(due.begin(), due.end(), io::IsTensorFile);
  return due;
}

void Preloader::Reload(const std::string& name, const std::stop_token& stop) {
  File& file = files_.at(name);
  const std::string path = folder_ / name;
  const auto still_whole = [&] {
    watch_.Update();
    return !stop.stop_requested() && watch_.WritersOf(name) != Writers::kSome &&
           watch_.StampOf(name) == file.seen;
  };
  absl::StatusOr<LoadedFile> loaded =
      loader_.Load(path, file.loaded ? &*file.loaded : nullptr, stop);
  if (!still_whole()) return;
  if (absl::IsResourceExhausted(loaded.status()) && file.loaded && !file.loaded->program) {
    // The old tensors must not be served in place of the new, so they may as well make room. A
    // program's callers would rather have its old version than none.
    file.loaded.reset();
    file.problem = absl::OkStatus();
    Publish();
    loaded = loader_.Load(path, nullptr, stop);
    if (!still_whole()) return;
  }
  if (file.read != file.seen) file.retry_wait = kFirstRetryWait;
  file.read = file.seen;
  file.problem = loaded.status();
  const bool retry =
      !loaded.ok() && !absl::IsInvalidArgument(file.problem) && io::IsTensorFile(name);
  file.retry_at = retry ? Clock::now() + file.retry_wait : kNever;
  file.retry_wait = std::min(2 * file.retry_wait, kLongestRetryWait);
  unpublished_ = true;
  if (!loaded.ok()) return;
  file.loaded = *std::move(loaded);
  Log(Level::kInfo, absl::StrCat("--preload: read ", name));
}

void Preloader::Publish() {
  PreloadedTensors::Named named;
  std::map<std::string, absl::Status> not_loaded;
  clash_ = absl::OkStatus();
  const auto why_not_loaded = [](const std::string& name, const File& file) {
    if (!file.problem.ok()) return ForCallers(file.problem);
    return ForCallers(Temporary(Exhausted(
        "the preloaded file ", name, " is being loaded, or a process has it open for writing")));
  };
  for (const auto& [name, file] : files_) {
    if (!file.loaded) not_loaded[name] = why_not_loaded(name, file);
    if (!file.loaded || !io::IsTensorFile(name)) continue;
    for (const auto& tensor : file.loaded->tensors) {
      if (named.insert(tensor).second) continue;
      clash_.Update(Invalid((folder_ / name).string(),
                            ": another file already gives a tensor named \"", tensor.first, "\""));
    }
  }
  const auto in_shard = [&](const std::string& path,
                            const std::string& key) -> absl::StatusOr<PreloadedTensor> {
    const std::string name = FileNameOf(path);
    const auto shard = files_.find(name);
    if (shard != files_.end()) {
      const std::optional<LoadedFile>& loaded = shard->second.loaded;
      if (!loaded) return not_loaded.at(name);
      const auto found = loaded->tensors.find(loaded->name + "/" + key);
      if (found != loaded->tensors.end()) return found->second;
    }
    return ForCallers(absl::NotFoundError(absl::StrCat("the checkpoint's index puts the tensor in ",
                                                       name, ", which is missing or lacks it")));
  };
  // The other files take only the names that are left.
  for (const auto& [name, file] : files_) {
    if (!file.loaded) continue;
    named.insert(file.loaded->tensors.begin(), file.loaded->tensors.end());
    for (const auto& [key, shard] : file.loaded->shards) {
      named.emplace(file.loaded->name + "/" + key, in_shard(shard, key));
    }
  }
  PublishPrograms(not_loaded);
  for (const auto& [name, file] : files_) {
    if (!file.loaded || !file.loaded->program) continue;
    not_loaded[name] = ForCallers(absl::NotFoundError(name + " is a saved program, not a tensor"));
  }
  store_.preloaded().Set(std::move(named), std::move(not_loaded));
  unpublished_ = false;
}

void Preloader::PublishPrograms(const std::map<std::string, absl::Status>& not_loaded) {
  PreloadedPrograms::Named named;
  std::map<std::string, absl::Status> errors;
  for (const auto& [name, file] : files_) {
    if (file.loaded && file.loaded->program) {
      if (named.emplace(file.loaded->name, file.loaded->program).second) continue;
      clash_.Update(Invalid((folder_ / name).string(),
                            ": another file already gives a program of that name"));
    } else if (absl::EndsWithIgnoreCase(name, ".safetensors")) {
      errors[fs::path(name).stem()] =
          file.loaded
              ? ForCallers(absl::NotFoundError(name + " holds tensors, not a saved program"))
              : not_loaded.at(name);
    }
  }
  store_.programs().Set(std::move(named), std::move(errors));
}

}  // namespace matlane::server
