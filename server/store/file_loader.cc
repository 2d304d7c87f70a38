#include "server/store/file_loader.h"

#include "absl/strings/escaping.h"
#include "base/status.h"
#include "matlane/v1/tensor.pb.h"
#include "server/store/digest.h"
#include "tensor/io/tensor_file.h"

namespace matlane::server {
namespace {

constexpr size_t kVersionBytes = 16;

// Protobuf refuses a string that is not UTF-8.
bool FitsInAMessage(const std::string& text) {
  v1::ResidentTensor message;
  message.set_preloaded(text);
  return message.ParseFromString(message.SerializeAsString());
}

// Null unless `file` has that version of the tensor.
const PreloadedTensor* SameIn(const LoadedFile* file, const std::string& name,
                              const std::string& version) {
  if (file == nullptr) return nullptr;
  const auto found = file->tensors.find(name);
  const bool same =
      found != file->tensors.end() && found->second.ok() && found->second->version == version;
  return same ? &*found->second : nullptr;
}

}  // namespace

FileLoader::FileLoader(kernels::Backend& backend, MemoryBudget& budget, MemoryBudget& all_residents)
    : budget_(budget),
      to_gpu_(backend.info().has_own_memory()),
      memory_(std::make_shared<ResidentMemory>(backend, budget, all_residents,
                                               ResidentMemory::Owner::kServer)) {}

absl::StatusOr<LoadedFile> FileLoader::Load(const std::string& path, const LoadedFile* before,
                                            const std::stop_token& stop) const {
  MemoryBudget::Reservation scratch(budget_);
  const Reserve reserve = [&](int64_t more) {
    if (stop.stop_requested()) return absl::CancelledError("the server is stopping");
    return scratch.Resize(SatAdd(scratch.bytes(), more));
  };
  ASSIGN_OR_RETURN(io::TensorFile file, io::TensorFile::Open(path, reserve));
  const int64_t open_bytes = scratch.bytes();

  const auto keep = [&](const std::string& name, Tensor tensor) -> absl::StatusOr<PreloadedTensor> {
    scratch.ShrinkTo(open_bytes + tensor.bytes());
    ASSIGN_OR_RETURN(const Checked checked,
                     CheckedForKeeping(name.c_str(), std::exchange(tensor, {}), reserve));
    ASSIGN_OR_RETURN(const std::string digest, DigestOf(checked.tensor, reserve));
    std::string version = absl::BytesToHexString(digest.substr(0, kVersionBytes));
    // From here on the tensor pays for itself, except for values that only pass on to a GPU.
    scratch.ShrinkTo(open_bytes + (to_gpu_ ? checked.tensor.stored_values().buffer().size() : 0));
    if (const PreloadedTensor* same = SameIn(before, name, version)) return *same;
    ASSIGN_OR_RETURN(Resident resident, memory_->Keep(checked, ResidentMemory::Place::kDevice));
    return PreloadedTensor{std::move(resident), std::move(version)};
  };

  LoadedFile loaded = {.name = file.name(), .shards = file.shards()};
  for (const std::string& key : file.keys()) {
    const std::string name = key.empty() ? file.name() : file.name() + "/" + key;
    if (!FitsInAMessage(name)) return Invalid(path, ": a tensor's name is not UTF-8");
    if (loaded.shards.contains(key)) continue;
    scratch.ShrinkTo(open_bytes);
    absl::StatusOr<Tensor> tensor = file.Read(key, reserve);
    absl::StatusOr<PreloadedTensor>& entry = loaded.tensors[name];
    if (absl::IsUnimplemented(tensor.status())) {
      entry = ForCallers(tensor.status());
    } else {
      RETURN_IF_ERROR(tensor.status());
      entry = WithContext(path, keep(name, *std::move(tensor)));
      RETURN_IF_ERROR(entry.status());
    }
    if (key == file.default_key()) loaded.tensors.emplace(file.name(), entry);
  }
  return loaded;
}

absl::Status ForCallers(const absl::Status& error) {
  if (FitsInAMessage(std::string(error.message()))) return error;
  return {error.code(), absl::CHexEscape(error.message())};
}

}  // namespace matlane::server
