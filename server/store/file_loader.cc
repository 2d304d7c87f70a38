#include "server/store/file_loader.h"

#include <algorithm>

#include "absl/strings/escaping.h"
#include "base/status.h"
#include "matlane/v1/tensor.pb.h"
#include "proto/codec.h"
#include "proto/saved_program_reader.h"
#include "server/call/preloaded_program.h"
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

absl::StatusOr<std::string> VersionOf(const Tensor& tensor, const Reserve& reserve) {
  ASSIGN_OR_RETURN(const std::string digest, DigestOf(tensor, reserve));
  return absl::BytesToHexString(digest.substr(0, kVersionBytes));
}

// Null unless `file` has that version of the tensor, or a weight of that version.
const PreloadedTensor* SameIn(const LoadedFile* file, const std::string& name,
                              const std::string& version) {
  if (file == nullptr) return nullptr;
  if (file->program != nullptr) {
    const auto weight = file->program->weights.find(version);
    return weight != file->program->weights.end() ? &weight->second : nullptr;
  }
  const auto found = file->tensors.find(name);
  const bool same =
      found != file->tensors.end() && found->second.ok() && found->second->version == version;
  return same ? &*found->second : nullptr;
}

// The size of the weights that `before` surely lacks.
int64_t LeastNewBytes(const v1::SavedProgram& saved, const LoadedFile* before) {
  const PreloadedProgram* old = before != nullptr ? before->program.get() : nullptr;
  int64_t bytes = 0;
  for (v1::SavedProgram::Weight weight : saved.weights()) {
    const auto is_old = [old](const auto& array) { return old->checksums.contains(array.crc32()); };
    if (old != nullptr && std::ranges::all_of(weight.arrays(), is_old)) continue;
    const absl::StatusOr<Tensor> outline = DecodeOutline("", *weight.mutable_outline());
    if (outline.ok()) bytes = SatAdd(bytes, outline->bytes());
  }
  return bytes;
}

}  // namespace

// The reading of one file.
class FileLoader::Loading {
 public:
  Loading(const FileLoader& loader, const LoadedFile* before, const std::stop_token& stop)
      : loader_(loader), before_(before), stop_(stop), scratch_(loader.budget_) {}

  absl::StatusOr<LoadedFile> Load(const std::string& path) {
    ASSIGN_OR_RETURN(io::TensorFile file, io::TensorFile::Open(path, reserve_));
    open_bytes_ = scratch_.bytes();
    LoadedFile loaded = {.name = file.name(), .shards = file.shards()};
    if (IsSavedProgram(file.archive())) {
      ASSIGN_OR_RETURN(loaded.program, WithContext(path, LoadProgram(file)));
    } else {
      RETURN_IF_ERROR(LoadTensors(file, loaded));
    }
    return loaded;
  }

 private:
  absl::StatusOr<PreloadedTensor> Keep(const std::string& name, Tensor tensor) {
    scratch_.ShrinkTo(open_bytes_ + tensor.bytes());
    ASSIGN_OR_RETURN(const Checked checked,
                     CheckedForKeeping(name.c_str(), std::exchange(tensor, {}), reserve_));
    ASSIGN_OR_RETURN(std::string version, VersionOf(checked.tensor, reserve_));
    // From here on the tensor pays for itself, except for values that only pass on to a GPU.
    scratch_.ShrinkTo(open_bytes_ +
                      (loader_.to_gpu_ ? checked.tensor.stored_values().buffer().size() : 0));
    if (const PreloadedTensor* same = SameIn(before_, name, version)) return *same;
    ASSIGN_OR_RETURN(Resident resident,
                     loader_.memory_->Keep(checked, ResidentMemory::Place::kDevice));
    return PreloadedTensor{std::move(resident), std::move(version)};
  }

  absl::Status LoadTensors(io::TensorFile& file, LoadedFile& loaded) {
    for (const std::string& key : file.keys()) {
      const std::string name = key.empty() ? file.name() : file.name() + "/" + key;
      if (!FitsInAMessage(name)) return Invalid(file.path(), ": a tensor's name is not UTF-8");
      if (loaded.shards.contains(key)) continue;
      scratch_.ShrinkTo(open_bytes_);
      absl::StatusOr<Tensor> tensor = file.Read(key, reserve_);
      absl::StatusOr<PreloadedTensor>& entry = loaded.tensors[name];
      if (absl::IsUnimplemented(tensor.status())) {
        entry = ForCallers(tensor.status());
      } else {
        RETURN_IF_ERROR(tensor.status());
        entry = WithContext(file.path(), Keep(name, *std::move(tensor)));
        RETURN_IF_ERROR(entry.status());
      }
      if (key == file.default_key()) loaded.tensors.emplace(file.name(), entry);
    }
    return absl::OkStatus();
  }

  absl::StatusOr<std::shared_ptr<const PreloadedProgram>> LoadProgram(io::TensorFile& file) {
    if (!FitsInAMessage(file.name())) return Invalid("the program's name is not UTF-8");
    ASSIGN_OR_RETURN(SavedProgramReader reader, SavedProgramReader::Open(file.archive(), reserve_));
    open_bytes_ = scratch_.bytes();
    // Otherwise each attempt would read most of the file before it found out.
    if (!loader_.to_gpu_) {
      RETURN_IF_ERROR(loader_.memory_->CheckRoomInShare(LeastNewBytes(reader.message(), before_)));
    }
    ASSIGN_OR_RETURN(std::string versions, VersionOf(reader.bytes(), reserve_));
    std::vector<PreloadedTensor> weights;
    for (int i = 0; i < reader.message().weights_size(); ++i) {
      scratch_.ShrinkTo(open_bytes_);
      ASSIGN_OR_RETURN(Tensor weight, reader.ReadWeight(i, reserve_));
      ASSIGN_OR_RETURN(weights.emplace_back(), Keep(absl::StrCat("weight ", i), std::move(weight)));
      versions += weights.back().version;
    }
    ASSIGN_OR_RETURN(
        std::string version,
        VersionOf(DenseTensor::FromVector(std::vector<uint8_t>(versions.begin(), versions.end())),
                  reserve_));
    return NewPreloadedProgram(file.name(), std::move(version), reader.message(), weights,
                               loader_.store_, loader_.budget_);
  }

  const FileLoader& loader_;
  const LoadedFile* const before_;
  const std::stop_token& stop_;
  MemoryBudget::Reservation scratch_;
  const Reserve reserve_ = [this](int64_t more) {
    if (stop_.stop_requested()) return absl::CancelledError("the server is stopping");
    const int64_t bytes = SatAdd(scratch_.bytes(), more);
    // The memory beyond the residents' share is for the calls that the old version still serves.
    if (more > 0 && before_ != nullptr && before_->program != nullptr) {
      RETURN_IF_ERROR(loader_.memory_->CheckRoomInShare(bytes));
    }
    return scratch_.Resize(bytes);
  };
  // What the file takes for as long as it is open.
  int64_t open_bytes_ = 0;
};

FileLoader::FileLoader(const Store& store, kernels::Backend& backend, MemoryBudget& budget,
                       MemoryBudget& all_residents)
    : store_(store),
      budget_(budget),
      to_gpu_(backend.info().has_own_memory()),
      memory_(std::make_shared<ResidentMemory>(backend, budget, all_residents,
                                               ResidentMemory::Owner::kServer)) {}

absl::StatusOr<LoadedFile> FileLoader::Load(const std::string& path, const LoadedFile* before,
                                            const std::stop_token& stop) const {
  return Loading(*this, before, stop).Load(path);
}

absl::Status ForCallers(const absl::Status& error) {
  if (FitsInAMessage(std::string(error.message()))) return error;
  return {error.code(), absl::CHexEscape(error.message())};
}

}  // namespace matlane::server
