#ifndef RANKFOLD_SERVER_SCHEDULER_JOB_NEEDS_H_
#define RANKFOLD_SERVER_SCHEDULER_JOB_NEEDS_H_

#include <cstdint>
#include <string>
#include <vector>

#include "common/job_states.h"
#include "server/launch/launcher.h"
#include "server/scheduler/placement.h"
#include "server/store/file_store.h"
#include "server/store/job_store.h"

namespace rankfold {

// The hashes of all that the job's worker may read.
std::vector<std::string> InputsOf(const JobRecord& record);

// The workers' `copies` of the inputs, two of the model, and the checkpoints
// that are still to come while older ones are kept.
int64_t DiskBytesFor(const JobRecord& record, FileStore& files, int copies);

// What the job asks of `Place`. A cluster counts as one device of each kind.
ResourceRequest ResourcesFor(const JobRecord& record, bool cluster);

// What it asks of a cluster, but for the token.
LaunchRequest LaunchRequestFor(const v1::Job& job);

// The replicas that are one worker's processes on this machine.
inline int ProcessesOf(const v1::JobSpec& spec, bool cluster) {
  return cluster || OnGpu(spec) ? 1 : ReplicasOf(spec);
}

}  // namespace rankfold

#endif  // RANKFOLD_SERVER_SCHEDULER_JOB_NEEDS_H_
