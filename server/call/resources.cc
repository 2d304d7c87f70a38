#include "server/call/resources.h"

#include <algorithm>
#include <random>

#include "absl/strings/str_split.h"
#include "base/status.h"
#include "server/observe/log.h"

namespace matlane::server {

std::string TraceIdOf(std::string_view traceparent) {
  if (traceparent.empty()) return "";
  const std::vector<std::string> parts = absl::StrSplit(
      absl::string_view(traceparent.data(), traceparent.size()), absl::MaxSplits('-', 4));
  const auto is_hex = [&](size_t part, size_t digits) {
    return parts[part].size() == digits &&
           parts[part].find_first_not_of("0123456789abcdef") == std::string::npos;
  };
  const auto is_id = [&](size_t part, size_t digits) {
    return is_hex(part, digits) && parts[part] != std::string(digits, '0');
  };
  const bool valid = parts.size() >= 4 && is_hex(0, 2) && parts[0] != "ff" && is_id(1, 32) &&
                     is_id(2, 16) && is_hex(3, 2);
  return valid ? parts[1] : "";
}

int HostThreads() { return std::max(2, AvailableCores() / 4); }

int PollingThreads() { return std::clamp(AvailableCores() / 2, 1, 16); }

Resources::Resources(const Config& config, kernels::Backend& backend,
                     std::vector<std::string> methods, std::function<int64_t()> device_queue_depth)
    : config(config),
      max_message_size(std::min(config.max_message_size, config.memory_limit / kParsingCopies)),
      methods(std::move(methods)),
      backend(backend),
      budget(config.memory_limit),
      all_residents(static_cast<int64_t>(config.memory_limit * kernels::kResidentShare)),
      teams(backend, budget, all_residents),
      store(config.lease),
      metrics(this->methods, [this] { return levels(); }),
      host(HostThreads()),
      device_queue_depth_(std::move(device_queue_depth)),
      // Replicas share a log, so each counts from a place of its own.
      next_request_id_(uint64_t{std::random_device()()} << 32) {
  budget.set_reclaimer([this](const MemoryBudget& full) {
    return store.Reclaim(&full == &budget ? nullptr : &full);
  });
  all_residents.set_reclaimer([this](const MemoryBudget&) { return store.Reclaim(nullptr); });
}

Levels Resources::levels() const {
  return {
      .device_queue_depth = device_queue_depth_(),
      .host_queue_depth = host.depth(),
      .memory_in_use = budget.in_use(),
      .memory_limit = budget.limit(),
      .device_memory_in_use = backend.memory_in_use(),
      .device_memory_limit = backend.info().memory_limit,
      .resident_tensors = store.size(),
      .resident_bytes = std::max<int64_t>(all_residents.in_use() - all_residents.evictable(), 0),
      .packed_weight_bytes = all_residents.evictable(),
      .resident_limit = all_residents.limit(),
      .lapsed_leases = store.lapsed_leases(),
      .teams = teams.levels()};
}

void Resources::Record(int method, const Caller& caller, uint64_t request_id,
                       const std::string& name, const absl::Status& status, int batch_size) {
  metrics.CountCall(method, status.code());
  if (caller.team != nullptr) ++caller.team->calls.at(static_cast<int>(status.code()));
  const Level level = absl::IsInternal(status) ? Level::kError : Level::kDebug;
  if (!IsLogged(level)) return;
  Log(level, "call",
      {{"request_id", FormatRequestId(request_id)},
       {"trace_id", caller.trace_id},
       {"team", caller.team != nullptr ? caller.team->name : ""},
       {"method", methods[method]},
       {"name", name},
       {"status", absl::StatusCodeToString(status.code())},
       {"error", std::string(status.message())},
       {"batch_size", batch_size > 0 ? absl::StrCat(batch_size) : ""}});
}

absl::Status Resources::CheckMessageSize(const char* subject, int64_t bytes) const {
  if (bytes <= max_message_size) return absl::OkStatus();
  const std::string limit = FormatBytes(max_message_size);
  return Exhausted(subject, FormatBytes(bytes), ", but the limit on a message is ", limit,
                   FormatBytes(bytes) == limit
                       ? absl::StrCat(", which is ", FormatBytes(bytes - max_message_size), " less")
                       : "",
                   " (--max-message-size)");
}

std::string FormatRequestId(uint64_t id) { return absl::StrCat(absl::Hex(id, absl::kZeroPad16)); }

}  // namespace matlane::server
