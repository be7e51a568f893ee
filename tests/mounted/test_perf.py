"""perf_stat, against perf stat on the same subject."""

import json
import os
import subprocess

import pytest

from harness import LAYOUT, need_program, open_files, wait_until

pytestmark = pytest.mark.root
EVENTS = {"task-clock": "task_clock_ms", "context-switches": "context_switches",
          "page-faults": "page_faults"}

# With so long a window the span never moves on, so two readings differ by what happened between.
WINDOW = 300


@pytest.fixture
def daemon(bed):
    started = bed.daemon(window=WINDOW)
    if started.status()["perf"] != "on":
        pytest.skip(f"perf is {started.status()['perf']}")
    return started


class PerfStat:
    """perf stat, counting from when it is made."""

    def __init__(self, bed, *target):
        self.output = bed.folder() / "counts"
        self.process = bed.spawn(
            need_program("perf"), "stat", "-x,", "-o", self.output, "-e", ",".join(EVENTS), *target,
            "--", "sh", "-c", "echo ready; read line", stdin=subprocess.PIPE).ready()

    def counts(self):
        self.process.communicate("\n", timeout=20)
        rows = [line.split(",") for line in self.output.read_text().splitlines() if "," in line]
        return {EVENTS[row[2]]: float(row[0]) for row in rows}


def compare(bed, daemon, subject, process, *target):
    """Both count the same stretch of work, which begins and ends while they are watching."""
    before = daemon.keyed(f"{subject}/perf_stat")
    peer = PerfStat(bed, *target)
    process.stdin.write("\n")
    process.stdin.flush()
    process.ready()
    theirs, after = peer.counts(), daemon.keyed(f"{subject}/perf_stat")
    assert theirs["task_clock_ms"] > 100 and theirs["context_switches"] > 200
    assert theirs["page_faults"] > 100
    for key, count in theirs.items():
        assert after[key] - before[key] == pytest.approx(count, rel=0.05), key


def start_work(cgroup):
    naps = " sleep 0.0002" * 400
    return cgroup.work(f"ready input burn 0.3 {'touch 1 ' * 20}{naps} ready sleep",
                       stdin=subprocess.PIPE).ready()


def test_a_container(bed, cgroups, daemon):
    cgroup = cgroups.child("profilefs-run-a")
    process = start_work(cgroup.child("inner"))
    cgroups.child("bystander").work("tick 0.0005")
    compare(bed, daemon, "containers/a", process, "-a", "-G", cgroup.path.lstrip("/"))


def test_a_process(bed, cgroups, daemon):
    process = start_work(cgroups.child("a"))
    compare(bed, daemon, f"tasks/{process.pid}", process, "-p", process.pid)


def test_a_container_with_no_perf_cgroup_is_counted_by_thread(bed, cgroups, daemon):
    if LAYOUT == "v2":
        pytest.skip("needs cgroup v1")
    process = start_work(cgroups.child("a", only=["freezer", "memory"]))
    compare(bed, daemon, "containers/a", process, "-p", process.pid)


def test_the_node(bed, cgroups, daemon):
    """The machine never stands still, so perf's count must lie between two of ours."""
    outer_start = daemon.keyed("node/perf_stat")
    peer = PerfStat(bed, "-a")
    inner_start = daemon.keyed("node/perf_stat")
    cgroups.child("a").work(f"{'touch 1 sleep 0.01 ' * 30}ready").ready()
    inner_end = daemon.keyed("node/perf_stat")
    theirs, outer_end = peer.counts(), daemon.keyed("node/perf_stat")
    for key, count in theirs.items():
        least, most = inner_end[key] - inner_start[key], outer_end[key] - outer_start[key]
        assert 0 < 0.99 * least <= count <= 1.01 * most, key


def test_a_process_counts_its_new_threads_and_not_its_children(cgroups, daemon):
    threads, forks = (cgroups.child(kind).work(f"ready input {kind} 3 burn 0.1 ready sleep",
                                               stdin=subprocess.PIPE).ready()
                      for kind in ("threads", "forks"))
    for process, expected_ms in ((threads, 300), (forks, 100)):
        daemon.keyed(f"tasks/{process.pid}/perf_stat")
        process.stdin.close()
        for _ in range(3):
            process.ready()
        used_ms = daemon.keyed(f"tasks/{process.pid}/perf_stat")["task_clock_ms"]
        assert 0.95 * expected_ms < used_ms  # perf's clock also runs while a hypervisor steals
    assert used_ms < daemon.keyed(f"tasks/{threads.pid}/perf_stat")["task_clock_ms"] * 0.7


def test_status_says_whether_there_is_a_pmu(cgroups, daemon):
    cgroups.child("a").work("ready spin").ready()
    stat, pmu = daemon.keyed("containers/a/perf_stat"), daemon.status()["pmu"]
    assert stat["window_ms"] >= 100
    if pmu == "on":
        assert stat["ipc"] == pytest.approx(stat["instructions"] / stat["cycles"], abs=0.001)
    else:
        assert pmu.startswith("off: no PMU") and not {"cycles", "ipc"} & set(stat)


def open_counters(daemon):
    return list(open_files(daemon.worker_pid()).values()).count("anon_inode:[perf_event]")


def test_counters_open_on_demand_keep_to_a_budget_and_close_unread(bed, cgroups):
    daemon = bed.daemon(prefix=["prlimit", "--nofile=512"])
    budget = daemon.status()["perf_descriptor_budget"]
    cgroup = cgroups.child("a")
    processes = [cgroup.work("threads 8 ready sleep").ready() for _ in range(budget // 32 + 2)]
    assert json.loads(daemon.read("containers/a/profile.json")).get("perf_stat") is None
    assert open_counters(daemon) == 0

    for process in processes:
        wait_until(lambda: len(os.listdir(f"/proc/{process.pid}/task")) == 8)
        assert "task_clock_ms" in daemon.keyed(f"tasks/{process.pid}/perf_stat")
        assert 0 < open_counters(daemon) <= budget
    assert daemon.status()["perf_evictions"] > 0
    assert json.loads(daemon.read(f"tasks/{process.pid}/profile.json"))["perf_stat"]["window_ms"]

    crowd = cgroup.work(f"threads {budget} sleep")
    wait_until(lambda: len(os.listdir(f"/proc/{crowd.pid}/task")) == budget)
    assert daemon.keyed(f"tasks/{crowd.pid}/perf_stat") == {}
    assert daemon.status()["perf_over_budget"] == 1
    wait_until(lambda: open_counters(daemon) == daemon.status()["perf_descriptors"] == 0,
               interval=0.2)


def test_a_process_that_joins_later_is_counted_by_thread_too(bed, cgroups):
    if LAYOUT == "v2":
        pytest.skip("needs cgroup v1")
    daemon = bed.daemon()
    cgroup = cgroups.child("a", only=["freezer"])
    cgroup.work("ready sleep").ready()
    assert daemon.keyed("containers/a/perf_stat")["context_switches"] <= 1
    cgroup.work("tick 0.01")
    wait_until(lambda: daemon.keyed("containers/a/perf_stat")["context_switches"] > 20)
    wait_until(lambda: 1000 <= daemon.keyed("containers/a/perf_stat")["window_ms"] <= 2000)
