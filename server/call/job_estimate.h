#ifndef MATLANE_SERVER_CALL_JOB_ESTIMATE_H_
#define MATLANE_SERVER_CALL_JOB_ESTIMATE_H_

#include "absl/status/status.h"
#include "kernels/backend.h"
#include "server/queue/job.h"

namespace matlane::server {

// Tells the queue what `work` costs: sets the job's bytes, cost and shared operand.
// RESOURCE_EXHAUSTED if it can never fit on the device.
absl::Status EstimateJob(const kernels::DeviceInfo& device, const kernels::Work& work, double flops,
                         Job& job);

}  // namespace matlane::server

#endif  // MATLANE_SERVER_CALL_JOB_ESTIMATE_H_
