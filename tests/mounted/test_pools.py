"""The tracer's memory grows with need, and nothing is lost while no worker can add to it."""

import os
import signal
import subprocess

import pytest

from harness import wait_until
from harness.load import Cost, crowd, wait_listing
from harness.tenants import stopped
from scheduling import CPU, at_rest, traced

pytestmark = [pytest.mark.root, pytest.mark.alone]

DROPS = ("bpf_dropped_threads", "bpf_dropped_processes", "bpf_dropped_cgroups")


def check_rivals(daemon, rivals):
    """Two containers that have fought for one CPU, beside the kernel's counters."""
    for (name, process), other in zip(rivals.items(), reversed(rivals)):
        kernel = at_rest(process.pid)
        for subject in (f"containers/{name}", f"tasks/{process.pid}"):
            assert daemon.keyed(f"{subject}/latency_stat")["total_us"] == pytest.approx(
                kernel.wait_ns / 1000, rel=0.25, abs=5000)
            assert daemon.rows(f"{subject}/blocked", "state")["running"]["total_ms"] == \
                pytest.approx(kernel.run_ns / 1e6, rel=0.25)
        assert other in daemon.rows(f"containers/{name}/neighbors", "name")


def test_a_burst_is_traced_whole_while_the_worker_is_away(bed, cgroups):
    daemon = traced(bed.daemon(window=300))
    cost = Cost(daemon)
    if cost.maps_named("steps"):
        pytest.skip("an old kernel has room for all from the start")
    before, chunks = daemon.status(), len(cost.maps_named("chunk"))
    assert before["bpf_map_bytes"] < 16 << 20

    with stopped(daemon) as worker:
        names = crowd(cgroups, "rest", 300)
        many = cgroups.child("many").work("forks 1100 threads 2 ready sleep")
        for _ in range(2200):
            many.ready()
        rivals = {name: cgroups.child(name).work("ready input burn 0.1 ready sleep", cpus=CPU,
                                                 stdin=subprocess.PIPE).ready()
                  for name in ("one", "two")}
        assert cost.entries_in("threads_spill") and cost.entries_in("processes_spill")
        assert cost.entries_in("csets_spill")
        os.kill(worker, signal.SIGKILL)
    wait_until(lambda: daemon.worker_pid() != worker, "a new worker")
    wait_listing(daemon, names | {"many", *rivals})
    wait_until(lambda: len(Cost(daemon).maps_named("chunk")) >= chunks + 3, "the pools to grow")

    for process in rivals.values():
        print(file=process.stdin, flush=True)
    for process in rivals.values():
        process.ready()
    check_rivals(daemon, rivals)
    peak = daemon.status()
    assert [peak[key] for key in DROPS] == [0, 0, 0]
    assert peak["bpf_threads"] >= 2500 and peak["bpf_processes"] >= 1400
    assert peak["bpf_cgroups"] >= 303

    cgroups.kill()
    wait_until(lambda: daemon.status()["bpf_cgroups"] <= peak["bpf_cgroups"] - 290,
               "the cgroup sets to be freed", timeout=30)
    assert daemon.status()["bpf_threads"] <= peak["bpf_threads"] - 2000
