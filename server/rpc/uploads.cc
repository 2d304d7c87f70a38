#include "server/rpc/uploads.h"

#include <algorithm>
#include <string>
#include <vector>

#include "base/status.h"
#include "graph/ops/checks.h"
#include "matlane/v1/service.pb.h"
#include "proto/chunks.h"
#include "proto/codec.h"
#include "proto/grpc_bytes.h"
#include "proto/wire.h"
#include "server/call/encode_reply.h"
#include "server/store/digest.h"

namespace matlane::server {
namespace {

using Place = ResidentMemory::Place;

constexpr char kTensor[] = "the tensor";
constexpr int kMostParts = 32;

// What a part must bring within each stall timeout, in however many messages.
constexpr int64_t kProgressBytes = 64 << 10;

// A digest takes about as long as so many copies.
constexpr int kDigestPasses = 4;

}  // namespace

// One call of Upload. It copies each chunk once, straight to its place.
class Uploads::Part final : public Rpc {
 public:
  Part(const RpcStart& start, Uploads& uploads);

  // Only once it has stopped reading.
  void End(const absl::StatusOr<v1::ResidentTensor>& outcome);
  using Rpc::StopAwaitingClient;

 private:
  void ReadNext(absl::Status status);
  absl::Status Accept();
  absl::Status Join(v1::UploadRequest& first);
  void Fail(const absl::Status& reason);

  void OnReadDone(bool ok) override;
  void OnCancel() override;
  void OnDone() override;

  Uploads& uploads_;
  MemoryBudget::Reservation memory_;
  grpc::ByteBuffer message_;
  // Set from the outline on.
  std::shared_ptr<Upload> upload_;
  ByteCursor unfilled_;
  int64_t bytes_ = 0;
  // What was unfilled when the stall timeout last began.
  int64_t unfilled_at_progress_ = kTooLarge;
  std::string handle_;
};

// A tensor that its parts fill. Once all have, it is checked and kept. Thread-safe.
class Uploads::Upload : public std::enable_shared_from_this<Upload> {
 public:
  Upload(Resources& resources, Caller caller)
      : resources_(resources), caller_(std::move(caller)), arriving_(caller_.team->memory) {}

  // Gives the bytes that the part is to fill. The first to join allocates the tensor. `shared`
  // is null unless it is to be shared.
  absl::StatusOr<ByteCursor> Join(const Tensor& outline, const v1::UploadRequest& first,
                                  SharedTensors* shared) {
    const int count = first.has_part() ? first.part().count() : 1;
    const int index = first.part().index();
    const Place place = first.unchecked() ? Place::kHost : Place::kDevice;
    const MutexLock lock(mutex_);
    RETURN_IF_ERROR(failure_);
    if (joined_.empty()) {
      outline_ = OutlineMessage(outline).ToString();
      shared_ = shared;
      ASSIGN_OR_RETURN(tensor_, shared != nullptr ? AllocateShared(outline)
                                                  : Allocate(outline, place, first.call_bytes()));
      place_ = place;
      joined_.resize(count);
    } else if (count != std::ssize(joined_) || place != place_ || shared != shared_ ||
               OutlineMessage(outline).ToString() != outline_) {
      return Invalid("the first messages of an upload's parts may differ only in part.index");
    }
    if (joined_[index]) return Invalid("part ", index, " of the upload was sent twice");
    joined_[index] = true;
    if (AllJoined()) {
      for (Part* part : filled_) part->StopAwaitingClient();
    }
    const int64_t share = CeilDiv(tensor_.bytes(), count);
    return ByteCursor(tensor_).Slice(index * share, share);
  }

  // The upload takes over ending the part, which has all its bytes.
  void Filled(Part& part) {
    MutexLock lock(mutex_);
    if (!failure_.ok()) return part.End(failure_);
    // Otherwise its stall timeout is what bounds the wait for the missing parts.
    if (AllJoined()) part.StopAwaitingClient();
    filled_.push_back(&part);
    if (filled_.size() < joined_.size()) return;
    keeping_ = true;
    const bool sorts = place_ == Place::kDevice && tensor_.sparse() != nullptr;
    const Clock::duration cost = (sorts ? SortTime(tensor_.bytes()) : CopyTime(tensor_.bytes())) +
                                 CopyTime(shared_ != nullptr ? kDigestPasses * tensor_.bytes() : 0);
    lock.unlock();
    resources_.PostToHost(*caller_.team, cost,
                          [self = shared_from_this()](Pause pause) { self->KeepAndEnd(pause); });
  }

  // Ends the parts that are filled. The others learn of it from failure().
  void Fail(const absl::Status& reason) {
    Tensor dropped;
    const MutexLock lock(mutex_);
    failure_.Update(reason);
    if (keeping_) return;
    dropped = std::exchange(tensor_, {});
    for (Part* part : std::exchange(filled_, {})) part->End(failure_);
  }

  absl::Status failure() const {
    const MutexLock lock(mutex_);
    return failure_;
  }

 private:
  bool AllJoined() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    return std::find(joined_.begin(), joined_.end(), false) == joined_.end();
  }

  absl::StatusOr<Tensor> Allocate(const Tensor& outline, Place place, int64_t call_bytes) const {
    absl::StatusOr<Tensor> tensor = caller_.team->residents->Allocate(outline, place);
    if (place == Place::kDevice || !IsTemporary(tensor.status())) return tensor;
    // What is in the way may be the tensor's own other arrays, or its call's other operands.
    const absl::Status whole_call = MemoryBudget::Reservation(caller_.team->memory)
                                        .Resize(std::max(call_bytes, outline.bytes()));
    return whole_call.ok() ? tensor.status() : whole_call;
  }

  // It may well be freed on arrival, so until then it is in the calls' share. Uploads that find no
  // room beside it are then told to try again.
  absl::StatusOr<Tensor> AllocateShared(const Tensor& outline)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (!shared_->HasOutline(outline_)) {
      RETURN_IF_ERROR(caller_.team->residents->CheckRoomInShare(outline.bytes()));
    }
    RETURN_IF_ERROR(arriving_.Resize(outline.bytes()));
    return WithBuffers(
        outline, [](const DenseTensor& array) { return Buffer::Allocate(array.buffer().size()); });
  }

  void KeepAndEnd(Pause pause) {
    MutexLock lock(mutex_);
    Tensor tensor = std::exchange(tensor_, {});
    const Place place = place_;
    SharedTensors* shared = shared_;
    lock.unlock();
    const absl::StatusOr<v1::ResidentTensor> kept =
        AddToStore(std::move(tensor), place, shared, pause);
    arriving_.ShrinkTo(0);
    lock.lock();
    for (Part* part : std::exchange(filled_, {})) part->End(kept);
  }

  absl::StatusOr<v1::ResidentTensor> AddToStore(Tensor tensor, Place place, SharedTensors* shared,
                                                Pause pause) {
    MemoryBudget::Reservation scratch(caller_.team->memory);
    const Reserve reserve = [&](int64_t more) {
      pause();
      RETURN_IF_ERROR(failure());
      return scratch.Resize(SatAdd(scratch.bytes(), more));
    };
    const auto keep = [&]() -> absl::StatusOr<Resident> {
      ASSIGN_OR_RETURN(const Checked checked, Check(std::move(tensor), place, reserve));
      scratch.ShrinkTo(0);
      arriving_.ShrinkTo(0);
      return caller_.team->residents->Keep(checked, place);
    };
    SharedTensors::Contents contents;
    if (shared != nullptr) {
      contents.outline = OutlineMessage(tensor).ToString();
      ASSIGN_OR_RETURN(contents.digest, DigestOf(tensor, reserve));
    }
    ASSIGN_OR_RETURN(Resident resident,
                     shared != nullptr ? shared->FindOrKeep(contents, keep) : keep());
    v1::ResidentTensor kept;
    const Tensor described = resident.tensor;
    kept.set_handle(resources_.store.Add(std::move(resident), caller_.client_id));
    Describe(described, resources_.store, kept);
    return kept;
  }

  static absl::StatusOr<Checked> Check(Tensor tensor, Place place, const Reserve& reserve) {
    for (const DenseTensor* array : ArraysOf(tensor)) {
      RETURN_IF_ERROR(WithContext(
          kTensor, DenseTensor::Create(array->dtype(), array->shape(), array->buffer()).status()));
    }
    if (place == Place::kDevice) return CheckedForKeeping(kTensor, tensor, reserve);
    return Checked{.tensor = std::move(tensor), .canonical = false};
  }

  Resources& resources_;
  const Caller caller_;
  mutable Mutex mutex_;
  // Pays for a shared tensor until it is kept. The first part to join uses it, and then the
  // keeping.
  MemoryBudget::Reservation arriving_;
  // The first part to join sets these five.
  Tensor tensor_ ABSL_GUARDED_BY(mutex_);
  std::string outline_ ABSL_GUARDED_BY(mutex_);
  Place place_ ABSL_GUARDED_BY(mutex_) = Place::kDevice;
  SharedTensors* shared_ ABSL_GUARDED_BY(mutex_) = nullptr;
  std::vector<bool> joined_ ABSL_GUARDED_BY(mutex_);
  std::vector<Part*> filled_ ABSL_GUARDED_BY(mutex_);
  bool keeping_ ABSL_GUARDED_BY(mutex_) = false;
  absl::Status failure_ ABSL_GUARDED_BY(mutex_);
};

Uploads::Part::Part(const RpcStart& start, Uploads& uploads)
    : Rpc(start), uploads_(uploads), memory_(start.caller.team->memory) {
  AwaitClient();
  ReadNext(absl::OkStatus());
}

void Uploads::Part::ReadNext(absl::Status status) {
  const int64_t most =
      start_.declared_bytes.value_or(start_.resources.UnsizedBytes(*start_.caller.team));
  if (status.ok()) status = memory_.Resize(kCallOverheadBytes + most);
  if (!status.ok()) return Fail(status);
  if (upload_ != nullptr && unfilled_at_progress_ - unfilled_.remaining() >= kProgressBytes) {
    unfilled_at_progress_ = unfilled_.remaining();
    AwaitClient();
  }
  start_.stream.StartRead(message_);
}

void Uploads::Part::OnReadDone(bool ok) {
  if (ok) return ReadNext(Accept());
  if (upload_ == nullptr) return Fail(NoRequest());
  if (start_.stream.cancelled()) return Fail(CancelledError());
  if (unfilled_.remaining() > 0) {
    return Fail(Invalid("the upload ended after ", bytes_ - unfilled_.remaining(), " of its ",
                        bytes_, " bytes"));
  }
  memory_.ShrinkTo(kCallOverheadBytes);
  upload_->Filled(*this);
}

absl::Status Uploads::Part::Accept() {
  if (upload_ != nullptr) {
    RETURN_IF_ERROR(upload_->failure());
    ASSIGN_OR_RETURN(const bool plain, ReadPlainChunk(message_, unfilled_));
    if (plain) return absl::OkStatus();
  }
  v1::UploadRequest request;
  RETURN_IF_ERROR(ParseWithin(memory_, message_, request));
  if (request.has_outline() == (upload_ != nullptr)) {
    return Invalid("an upload's first message must have the outline, and no other may");
  }
  if (upload_ == nullptr) RETURN_IF_ERROR(Join(request));
  return CopyChunk(request.data(), unfilled_);
}

absl::Status Uploads::Part::Join(v1::UploadRequest& first) {
  const v1::UploadPart& part = first.part();
  if (first.has_part() &&
      (part.index() < 0 || part.index() >= part.count() || part.count() > kMostParts)) {
    return Invalid("part.index is ", part.index(), " and part.count is ", part.count(),
                   ", but 0 <= index < count <= ", kMostParts, " must hold");
  }
  if (first.share() && first.unchecked()) return Invalid("an unchecked upload cannot be shared");
  ASSIGN_OR_RETURN(const Tensor outline, DecodeOutline(kTensor, *first.mutable_outline()));
  if (!first.unchecked()) RETURN_IF_ERROR(graph::CheckOperand(kTensor, outline));
  upload_ = first.has_part() ? uploads_.WithId(part.upload_id(), start_)
                             : std::make_shared<Upload>(start_.resources, start_.caller);
  SharedTensors* shared = first.share() ? &uploads_.SharedBy(*start_.caller.team) : nullptr;
  ASSIGN_OR_RETURN(unfilled_, upload_->Join(outline, first, shared));
  bytes_ = unfilled_.remaining();
  return absl::OkStatus();
}

void Uploads::Part::Fail(const absl::Status& reason) {
  if (upload_ == nullptr) return End(reason);
  upload_->Fail(reason);
  End(upload_->failure());
}

void Uploads::Part::End(const absl::StatusOr<v1::ResidentTensor>& outcome) {
  unfilled_ = {};
  memory_.ShrinkTo(0);
  Record(outcome.status());
  if (!outcome.ok()) return Finish(outcome.status());
  handle_ = outcome->handle();
  Reply(ToBytes(*outcome));
}

void Uploads::Part::OnCancel() {
  if (upload_ != nullptr) upload_->Fail(CancelledError());
}

void Uploads::Part::OnDone() {
  if (start_.stream.cancelled()) start_.resources.store.Release(handle_);
  delete this;
}

Rpc* Uploads::Open(const RpcStart& start) { return new Part(start, *this); }

std::shared_ptr<Uploads::Upload> Uploads::WithId(uint64_t upload_id, const RpcStart& start) {
  const MutexLock lock(mutex_);
  std::weak_ptr<Upload>& known = in_parts_[{start.caller.team, upload_id}];
  if (std::shared_ptr<Upload> upload = known.lock()) return upload;
  auto upload = std::make_shared<Upload>(start.resources, start.caller);
  known = upload;
  std::erase_if(in_parts_, [](const auto& entry) { return entry.second.expired(); });
  return upload;
}

SharedTensors& Uploads::SharedBy(const Team& team) {
  const MutexLock lock(mutex_);
  return shared_.try_emplace(&team, *team.residents).first->second;
}

int MaxUploadParts(const Resources& resources, const Team& team) {
  constexpr int64_t kShareOfMemory = 16;
  return static_cast<int>(
      std::clamp<int64_t>(resources.MemoryOf(team) / kShareOfMemory / kChunkBytes, 1, kMostParts));
}

}  // namespace matlane::server
