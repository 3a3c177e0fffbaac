#include "server/telemetry/server_snapshot.h"

#include <algorithm>
#include <numeric>
#include <string>

#include "common/eval_metrics.h"
#include "common/job_states.h"
#include "common/json.h"
#include "common/version.h"
#include "prometheus/gauge.h"
#include "prometheus/registry.h"

namespace rankfold {
namespace {

class Gauges {
 public:
  template <typename Number>
  void Set(const std::string& name, const char* help, Number value,
           prometheus::Labels labels = {}) {
    if (!job_id_.empty()) labels["job_id"] = job_id_;
    prometheus::BuildGauge()
        .Name("rankfold_" + name)
        .Help(help)
        .Register(registry_)
        .Add(labels)
        .Set(static_cast<double>(value));
  }

  // Labels all later series.
  void SetJob(const std::string& job_id) { job_id_ = job_id; }

  auto Collect() const { return registry_.Collect(); }

 private:
  prometheus::Registry registry_;
  std::string job_id_;
};

void AddSize(const v1::ModelSize& size, Gauges& out) {
  out.Set("job_parameters", "Numbers in the model as it would be exported.",
          size.parameters());
  out.Set("job_dense_parameters", "Numbers in the model's dense twin.",
          size.dense_parameters());
  out.Set("job_model_bytes", "The size of model.safetensors.",
          size.model_bytes());
  out.Set("job_compression_factor", "Dense parameters over parameters.",
          size.compression_ratio());
  if (size.has_tensorised_compression_ratio()) {
    out.Set("job_tensorised_compression_factor",
            "The compression of the tensorised layers alone.",
            size.tensorised_compression_ratio());
  }
}

void AddMemory(const v1::Memory& memory, Gauges& out) {
  for (const auto& [component, bytes] :
       {std::pair("weights", memory.weights_bytes()),
        std::pair("gradients", memory.gradients_bytes()),
        std::pair("optimizer", memory.optimizer_bytes()),
        std::pair("activations", memory.activations_bytes())}) {
    out.Set("job_memory_bytes", "Tensor memory, by what it holds.", bytes,
            {{"component", component}});
  }
  if (memory.has_reserved_bytes()) {
    out.Set("job_memory_reserved_bytes", "What the GPU's allocator holds.",
            memory.reserved_bytes());
  }
  if (memory.has_peak_bytes()) {
    out.Set("job_memory_peak_bytes", "The worker's measured peak memory.",
            memory.peak_bytes());
  }
}

void AddSpeed(const v1::Progress& progress, Gauges& out) {
  out.Set("job_step_seconds", "The recent mean time of a step.",
          progress.step_seconds());
  out.Set("job_rows_per_second", "Recent throughput in rows.",
          progress.rows_per_second());
  out.Set("job_tokens_per_second", "Recent throughput in tokens.",
          progress.tokens_per_second());
  out.Set("job_remaining_seconds", "The rest of the job at the recent pace.",
          progress.remaining_seconds());
}

void AddDescent(const v1::Descent& descent, Gauges& out) {
  const auto set = [&](const char* part, double quality, double lost) {
    out.Set("job_descent_quality_ratio",
            "The share of the latest update that survived rounding.", quality,
            {{"weights", part}});
    out.Set("job_lost_updates_ratio",
            "The share of weights whose latest update was rounded away.", lost,
            {{"weights", part}});
  };
  set("stored", descent.quality_ratio(), descent.lost_ratio());
  set("visible", descent.visible_quality_ratio(), descent.visible_lost_ratio());
}

void AddSubspace(const v1::Subspace& subspace, Gauges& out) {
  out.Set("job_subspace_changes", "Folds, merges or SVDs so far.",
          subspace.changes());
  if (subspace.has_change_ratio()) {
    out.Set("job_subspace_change_ratio",
            "The norm of the latest fold or merge over that of the matrices.",
            subspace.change_ratio());
  }
  if (subspace.has_captured_ratio()) {
    out.Set("job_subspace_captured_ratio",
            "The share of the gradient that the latest SVD kept.",
            subspace.captured_ratio());
  }
  if (subspace.has_slope()) {
    out.Set("job_subspace_slope",
            "The loss's slope along the latest step's noise.",
            subspace.slope());
  }
}

void AddProgress(const v1::Progress& progress, Gauges& out) {
  out.Set("job_steps", "Steps taken.", progress.step());
  out.Set("job_loss", "The recent mean training loss.", progress.loss());
  out.Set("job_learning_rate", "The latest learning rate.",
          progress.learning_rate());
  // The later stages take no steps, and so have no progress.
  for (int phase = 1; progress.stage() != 0 && phase <= v1::STAGE_TUNE_TEACHER;
       ++phase) {
    out.Set("job_phase", "1 for the current stage, and 0 for the others.",
            progress.stage() == phase,
            {{"phase", ShortName(static_cast<v1::Stage>(phase))}});
  }
  if (progress.has_graph_replays()) {
    out.Set("job_graph_captures", "CUDA Graphs captured.",
            progress.graph_captures());
    out.Set("job_graph_replays", "Steps that replayed a CUDA Graph.",
            progress.graph_replays());
  }
  if (progress.has_gradient_norm()) {
    out.Set("job_gradient_norm", "The latest gradient's norm, before clipping.",
            progress.gradient_norm());
  }
  if (progress.has_exchanged_bytes_per_step()) {
    out.Set("job_step_exchange_bytes",
            "What each replica passes to the others in a step.",
            progress.exchanged_bytes_per_step());
  }
  if (progress.has_descent()) AddDescent(progress.descent(), out);
  if (progress.has_subspace()) AddSubspace(progress.subspace(), out);
  AddSize(progress.size(), out);
  AddMemory(progress.memory(), out);
}

void AddRanks(const v1::Ranks& ranks, Gauges& out) {
  std::vector<int> all;
  for (const auto& [name, layer] : ranks.layers()) {
    all.insert(all.end(), layer.bonds().begin(), layer.bonds().end());
  }
  if (all.empty()) return;
  out.Set("job_min_rank", "The least rank of any bond.", std::ranges::min(all));
  out.Set("job_max_rank", "The greatest rank of any bond.",
          std::ranges::max(all));
  out.Set("job_mean_rank", "The mean rank of all bonds.",
          std::reduce(all.begin(), all.end(), 0.0) /
              static_cast<double>(all.size()));
}

void AddEvaluation(const v1::Evaluation& evaluation, Gauges& out) {
  out.Set("job_eval_loss", "The loss of the latest evaluation.",
          evaluation.loss());
  for (const EvalMetric& metric : kEvalMetrics) {
    if (const auto value = metric.In(evaluation)) {
      out.Set(metric.gauge, metric.help, *value);
    }
  }
}

void AddJob(const JobSnapshot& snapshot, Gauges& out) {
  const v1::Job& job = snapshot.job;
  out.SetJob(job.job_id());
  out.Set("job_info", "Always 1. The labels describe the job.", 1,
          {{"method", MethodName(job.plan().spec())},
           {"state", ShortName(job.state())},
           {"gpu_uuid", job.gpu_uuid()}});
  out.Set("job_planned_steps", "Steps in the whole run.",
          job.plan().total_steps());
  out.Set("job_memory_estimate_bytes", "The plan's estimate of peak memory.",
          job.plan().estimated_memory_bytes());
  if (job.has_progress()) AddProgress(job.progress(), out);
  if (job.has_progress() && !IsFinal(job.state())) {
    AddSpeed(job.progress(), out);
  }
  if (snapshot.last_step) {
    out.Set("job_last_step_timestamp_seconds", "When a step was last reported.",
            absl::ToUnixSeconds(*snapshot.last_step));
  }
  if (job.has_checkpoint()) {
    out.Set("job_last_checkpoint_timestamp_seconds",
            "When the latest checkpoint was stored.",
            job.checkpoint().time().seconds());
  }
  if (snapshot.ranks) AddRanks(*snapshot.ranks, out);
  if (snapshot.evaluation) AddEvaluation(*snapshot.evaluation, out);
}

void AddOwners(const ServerSnapshot& snapshot, Gauges& out) {
  for (const auto& [name, owner] : snapshot.owners) {
    out.Set("owner_running_jobs", "An owner's jobs that run.", owner.running,
            {{"owner", name}});
    out.Set("owner_pending_jobs", "An owner's jobs that wait.", owner.pending,
            {{"owner", name}});
    out.Set("owner_run_seconds",
            "How long an owner's unfinished jobs have run.",
            absl::ToDoubleSeconds(owner.run_time), {{"owner", name}});
    if (!owner.disk_bytes) continue;
    out.Set("owner_disk_bytes", "What counts against an owner's quota.",
            *owner.disk_bytes, {{"owner", name}});
  }
  out.Set("owner_max_priority",
          "A user's highest priority against others: 1 is low, and 3 high.",
          snapshot.max_priority);
  if (snapshot.max_disk_bytes > 0) {
    out.Set("owner_max_disk_bytes", "Each user's quota.",
            snapshot.max_disk_bytes);
  }
  if (snapshot.max_running > 0) {
    out.Set("owner_max_running_jobs", "The most jobs that a user runs at once.",
            snapshot.max_running);
  }
  if (snapshot.max_run_time != absl::InfiniteDuration()) {
    out.Set("owner_max_run_seconds", "How long a user's job may run.",
            absl::ToDoubleSeconds(snapshot.max_run_time));
  }
}

}  // namespace

std::vector<prometheus::MetricFamily> ToMetrics(
    const ServerSnapshot& snapshot) {
  Gauges out;
  out.Set("build_info", "Always 1. The label gives the version.", 1,
          {{"version", std::string(kVersion)}});
  for (const auto& [state, count] : snapshot.jobs_by_state) {
    out.Set("jobs", "Stored jobs, by state.", count,
            {{"state", ShortName(state)}});
  }
  for (const auto& [name, device] : snapshot.devices) {
    out.Set("slots", "Jobs that can run at once.", device.slots,
            {{"device", name}});
    out.Set("busy_slots", "Slots that have a job.", device.busy_slots,
            {{"device", name}});
    out.Set("device_memory_bytes", "What jobs may reserve together.",
            device.memory_bytes, {{"device", name}});
    out.Set("device_reserved_bytes", "What running jobs have reserved.",
            device.reserved_bytes, {{"device", name}});
  }
  if (snapshot.oldest_wait_start) {
    out.Set("queue_oldest_timestamp_seconds",
            "When the longest wait in the queue began.",
            absl::ToUnixSeconds(*snapshot.oldest_wait_start));
  }
  out.Set("state_disk_free_bytes", "Free space for the state directory.",
          snapshot.free_disk_bytes);
  out.Set("state_disk_full", "1 while work is paused for lack of it.",
          snapshot.disk_full);
  out.Set("watchers", "Open WatchJob streams.", snapshot.watchers);
  AddOwners(snapshot, out);
  for (const JobSnapshot& job : snapshot.jobs) AddJob(job, out);
  return out.Collect();
}

}  // namespace rankfold
