"""What the tests on a real GPU share with those on the simulated one."""

from tests.support.harness import PROBES, all_of
from tools.gpu_check.simulation import simulated_environment, simulated_programs
from tools.server import PROGRAMS


def simulated(folder, faults="", cards="GPU-large", worker=PROBES / "simulated_worker"):
    """The options of a server whose driver and GPU worker are stand-ins."""
    programs = simulated_programs(folder, PROGRAMS, PROBES, worker)
    return {"programs": programs, "environment": simulated_environment(programs, cards, faults)}


def train(service, spec, *settings, status=0):
    service.run("submit", spec, "--id=a", *(f"--set={setting}" for setting in settings))
    events = service.events("a", status=status)
    return service.json("get", "a"), events


def expect_a_whole_gpu_job(service, spec):
    job, events = train(service, spec)
    assert job["plan"]["spec"]["resources"]["device"] == "cuda"
    (check,) = all_of("gpu_check", events)
    assert check["cuda_graphs"] and not check["kernel_mismatches"], check
    assert check["path"] == min(check["timings"], key=lambda one: one["step_seconds"])["path"]
    first, *_, last = all_of("progress", events)
    assert (first["graph_captures"], first["graph_replays"]) == (1, 1)
    assert last["graph_replays"] == last["step"] == 120
    # Each compaction but one at the very end leads to a capture.
    assert last["graph_captures"] >= len(all_of("ranks", events)) - 1 > 1
    assert 0 < last["memory"]["peak_bytes"] <= job["result"]["peak_memory_bytes"]
    assert first["memory"]["reserved_bytes"] > 0
    assert job["result"]["target_met"] and job["result"]["eval"]["accuracy"] > 0.6

    metrics = service.scrape()
    assert metrics['rankfold_job_graph_replays{job_id="a"}'] == 120
    assert metrics['rankfold_job_graph_captures{job_id="a"}'] == last["graph_captures"]
    assert (
        metrics['rankfold_cuda_graph_captures_total{result="succeeded"}'] == last["graph_captures"]
    )
    assert metrics['rankfold_job_memory_peak_bytes{job_id="a"}'] == last["memory"]["peak_bytes"]
    assert 'rankfold_job_memory_reserved_bytes{job_id="a"}' in metrics
    assert metrics['rankfold_gpu_check_mismatches_total{check="kernel"}'] == 0
    assert any(f'gpu_uuid="{job["gpu_uuid"]}"' in series for series in metrics)
    assert metrics[f'rankfold_slots{{device="{job["gpu_uuid"]}"}}'] == 1
