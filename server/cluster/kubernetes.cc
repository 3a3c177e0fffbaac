// An attempt is a Job, and a Secret of the same name that holds its token.

#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "common/status.h"
#include "common/text.h"
#include "server/cluster/cluster.h"
#include "server/cluster/kubernetes_api.h"
#include "server/launch/worker_token.h"

namespace rankfold {
namespace {

using nlohmann::json;

constexpr char kServerLabel[] = "rankfold-server";
constexpr char kAttemptLabel[] = "rankfold-attempt";

constexpr char kFailurePolicy[] = R"({"rules": [{"action": "FailJob",
    "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]}]})";

// Null if it is absent, as most of a status may be.
const json& At(const json& object, std::string_view pointer) {
  static const json absent;
  const json::json_pointer path{std::string(pointer)};
  return object.contains(path) ? object.at(path) : absent;
}

std::string TextAt(const json& object, const std::string& pointer) {
  const json& found = At(object, pointer);
  return found.is_string() ? found.get<std::string>() : "";
}

// Of a condition, an event or a container's state.
std::string Explained(const json& state) {
  const std::string message = TextAt(state, "/message");
  return Printable(absl::StrCat(TextAt(state, "/reason"),
                                message.empty() ? "" : ": ", message),
                   600);
}

const json* Condition(const json& object, const char* type,
                      const char* status) {
  for (const json& condition : At(object, "/status/conditions")) {
    if (At(condition, "/type") == type && At(condition, "/status") == status) {
      return &condition;
    }
  }
  return nullptr;
}

std::string WhyPending(const json& pod) {
  if (const json* unplaced = Condition(pod, "PodScheduled", "False")) {
    return Explained(*unplaced);
  }
  for (const char* kind :
       {"/status/initContainerStatuses", "/status/containerStatuses"}) {
    for (const json& container : At(pod, kind)) {
      const json& waiting = At(container, "/state/waiting");
      if (!waiting.is_null()) return Explained(waiting);
    }
  }
  return "Pending";
}

std::optional<WorkerExit> ExitOf(const json& pod, const std::string& name) {
  if (const json* disrupted = Condition(pod, "DisruptionTarget", "True")) {
    const std::string reason = TextAt(*disrupted, "/reason");
    const bool node_lost =
        reason == "DeletionByTaintManager" || reason == "DeletionByPodGC";
    // The kubelet evicts what fills the node, which the job may do every time.
    const bool fault = node_lost || At(pod, "/status/reason") == "Evicted";
    // Until it has ended, it may be saving a checkpoint.
    if (node_lost || At(pod, "/status/phase") != "Running") {
      return WorkerExit{
          absl::StrCat("lost its pod ", name, " (", Explained(*disrupted), ")"),
          fault ? WorkerExit::kFault : WorkerExit::kPreempted};
    }
  }
  if (At(pod, "/status/phase") != "Failed") return std::nullopt;
  const json& exit = At(pod, "/status/containerStatuses/0/state/terminated");
  return WorkerExit{
      absl::StrCat("failed in pod ", name, " (",
                   Explained(exit.is_null() ? At(pod, "/status") : exit), ")")};
}

// A pod that is pre-empted is deleted at once, so its Job's policy must tell.
WorkerExit FailureOf(const json& condition) {
  return {absl::StrCat("failed (", Explained(condition), ")"),
          At(condition, "/reason") == "PodFailurePolicy"
              ? WorkerExit::kPreempted
              : WorkerExit::kFault};
}

void AddPod(const json& pod, ClusterJob& job) {
  const std::string name = TextAt(pod, "/metadata/name");
  const std::string phase = TextAt(pod, "/status/phase");
  job.live |= phase != "Succeeded" && phase != "Failed";
  if (phase == "Pending") {
    job.waiting = absl::StrCat("pod ", name, ": ", WhyPending(pod));
  }
  // One replica's pre-emption makes the others fail.
  const std::optional<WorkerExit> exit_status = ExitOf(pod, name);
  if (exit_status &&
      (!job.exit_status || exit_status->cause == WorkerExit::kPreempted)) {
    job.exit_status = exit_status;
  }
}

class Kubernetes : public Cluster {
 public:
  Kubernetes(ClusterSettings settings, KubernetesApi api, std::string pod)
      : settings_(std::move(settings)),
        api_(std::move(api)),
        pod_(std::move(pod)),
        server_(settings_.prefix.substr(0, settings_.prefix.size() - 1)) {}

  absl::StatusOr<std::map<std::string, ClusterJob>> List() override {
    const std::string own =
        absl::StrCat("?labelSelector=", kServerLabel, "%3D", server_);
    ASSIGN_OR_RETURN(const json listed, api_.Call("GET", "jobs" + own));
    ASSIGN_OR_RETURN(const json pods, api_.Call("GET", "pods" + own));
    std::map<std::string, ClusterJob> jobs;
    std::map<std::string, int> counts;
    for (const json& pod : At(pods, "/items")) {
      const std::string name =
          TextAt(pod, absl::StrCat("/metadata/labels/", kAttemptLabel));
      ++counts[name];
      AddPod(pod, jobs.try_emplace(
                          name, ClusterJob{.live = false, .removable = false})
                      .first->second);
    }
    for (const json& object : At(listed, "/items")) {
      const std::string name = TextAt(object, "/metadata/name");
      const bool has_pods = jobs.contains(name);
      ClusterJob& job = jobs[name];
      job.removable = true;
      const json* failed = Condition(object, "Failed", "True");
      if (failed != nullptr ||
          Condition(object, "Complete", "True") != nullptr) {
        job.live &= has_pods;
        if (!job.exit_status) {
          job.exit_status =
              failed == nullptr ? WorkerExit{"exited"} : FailureOf(*failed);
        }
      } else if (At(object, "/spec/parallelism") > counts[name]) {
        job.waiting = WhyNoPod(name, object);
      }
    }
    for (auto& [name, job] : jobs) {
      if (!job.removable && !job.exit_status) {
        job.exit_status = {"lost its Job, which was deleted"};
      }
    }
    return jobs;
  }

  absl::Status Submit(const std::string& name,
                      const LaunchRequest& launch) override {
    ASSIGN_OR_RETURN(const json pod, api_.Call("GET", "podtemplates/" + pod_));
    absl::StatusOr<json> job =
        api_.Call("POST", "jobs", JobFor(name, launch, At(pod, "/template")));
    if (absl::IsAlreadyExists(job.status())) {
      job = api_.Call("GET", "jobs/" + name);
    }
    RETURN_IF_ERROR(job.status());
    // Second, and owned by the Job, so that no crash leaves it behind.
    const json owner = {{"apiVersion", "batch/v1"},
                        {"kind", "Job"},
                        {"name", name},
                        {"uid", At(*job, "/metadata/uid")}};
    const json secret = {
        {"metadata",
         {{"name", name}, {"ownerReferences", json::array({owner})}}},
        {"stringData", {{"token", launch.token}}}};
    const absl::Status made = api_.Call("POST", "secrets", secret).status();
    return absl::IsAlreadyExists(made) ? absl::OkStatus() : made;
  }

  absl::Status Remove(const std::string& name) override {
    for (const char* kind : {"secrets/", "jobs/"}) {
      absl::Status removed =
          api_.Call("DELETE",
                    absl::StrCat(kind, name, "?propagationPolicy=Background"))
              .status();
      if (!removed.ok() && !absl::IsNotFound(removed)) return removed;
    }
    return absl::OkStatus();
  }

 private:
  // A quota or a policy that refuses the pod shows only in an event.
  std::string WhyNoPod(const std::string& name, const json& job) const {
    std::string why = At(job, "/spec/suspend") == true
                          ? "it is suspended"
                          : "it lacks a pod so far";
    const json events =
        api_.Call("GET",
                  "events?fieldSelector=type%3DWarning,involvedObject.name%3D" +
                      name)
            .value_or(json());
    for (const json& event : At(events, "/items")) why = Explained(event);
    return absl::StrCat("Job ", name, ": ", why);
  }

  // GPU replicas get a pod each. The others share one, where the worker starts
  // them.
  json JobFor(const std::string& name, const LaunchRequest& launch,
              json pod) const {
    const int pods = launch.gpu ? launch.replicas : 1;
    const int in_pod = launch.replicas / pods;
    const json labels = {{kServerLabel, server_}, {kAttemptLabel, name}};
    pod["metadata"]["labels"].update(labels);
    pod["spec"]["restartPolicy"] = "Never";
    json& worker = pod["spec"]["containers"][0];
    worker["command"] = json::array({settings_.ProgramFor(launch)});
    worker["args"] = {settings_.address, "-", launch.gpu ? "cuda" : "cpu"};
    if (pods > 1) worker["args"].push_back("JOB_COMPLETION_INDEX");
    worker["terminationMessagePolicy"] = "FallbackToLogsOnError";
    const std::pair<std::string, std::string> spin =
        absl::StrSplit(kSpinSetting, '=');
    json& environment = worker["env"];
    environment.push_back({{"name", spin.first}, {"value", spin.second}});
    environment.push_back(
        {{"name", kCertificateVariable}, {"value", settings_.certificate}});
    environment.push_back(
        {{"name", kTokenVariable},
         {"valueFrom",
          {{"secretKeyRef", {{"name", name}, {"key", "token"}}}}}});
    json& resources = worker["resources"];
    resources["requests"]["cpu"] = absl::StrCat(launch.threads * in_pod);
    resources["requests"]["memory"] = resources["limits"]["memory"] =
        absl::StrCat(launch.memory_bytes * in_pod);
    if (launch.gpu) resources["limits"]["nvidia.com/gpu"] = "1";
    return {{"metadata",
             {{"name", name},
              {"labels", pod["metadata"]["labels"]},
              {"annotations", {{"rankfold-job", launch.job_id}}}}},
            // The server decides whether to try again.
            {"spec",
             {{"backoffLimit", 0},
              {"podFailurePolicy", json::parse(kFailurePolicy)},
              {"completionMode", "Indexed"},
              {"completions", pods},
              {"parallelism", pods},
              {"template", pod}}}};
  }

  const ClusterSettings settings_;
  const KubernetesApi api_;
  const std::string pod_;
  // A label's value cannot end in the prefix's hyphen.
  const std::string server_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Cluster>> MakeKubernetes(
    ClusterSettings settings, const std::filesystem::path& account,
    std::string pod) {
  ASSIGN_OR_RETURN(KubernetesApi api, KubernetesApi::Open(account));
  return std::make_unique<Kubernetes>(std::move(settings), std::move(api),
                                      std::move(pod));
}

}  // namespace rankfold
