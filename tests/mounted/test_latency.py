"""latency, latency_stat, latency_histogram and queue_size, against the kernel's own counters."""

import collections
import math
import signal
import subprocess
import time
from pathlib import Path

import pytest

from harness import CPUS, FEW_WINDOWS, schedstat, wait_until, workload
from scheduling import CPU, at_rest, blocked, favoured, set_weight, timed, traced
from scheduling import aside_fixture, cgroups_fixture, daemon_fixture  # noqa: F401

pytestmark = pytest.mark.alone


def totals(daemon, subject):
    stat = daemon.keyed(f"{subject}/latency_stat")
    assert stat["source"] == "bpf"
    return stat["total_count"], stat["total_us"]


def runnable_on_the_node():
    return int(Path("/proc/loadavg").read_text().split()[3].split("/")[0])


def release(process):
    process.stdin.close()


@pytest.mark.parametrize("cpus", [pytest.param(CPU, marks=pytest.mark.guest), CPUS[-2:]],
                         ids=["pinned", "migrating"])
def test_summed_waits_agree_with_schedstat(cgroups, daemon, cpus):
    group = cgroups.child("a")
    threaded, single = processes = [
        group.work(f"ready input {threads} burn 0.25 sleep", cpus=cpus, stdin=subprocess.PIPE)
        .ready() for threads in ("threads 5", "")]
    subjects = {"containers/a": [threaded.pid, single.pid], f"tasks/{threaded.pid}": [threaded.pid]}

    def read_all():
        at_rest(threaded.pid, single.pid)
        return {subject: (*totals(daemon, subject), schedstat(*pids))
                for subject, pids in subjects.items()}

    before, node_before = read_all(), totals(daemon, "node")
    for process in processes:
        release(process)
    wait_until(lambda: schedstat(threaded.pid).run_ns > 1e8)
    for subject, (count, waited_us, kernel) in read_all().items():
        first_count, first_us, first_kernel = before[subject]
        expected_us = (kernel.wait_ns - first_kernel.wait_ns) / 1000
        assert expected_us > 1e6
        assert waited_us - first_us == pytest.approx(expected_us, rel=0.02), subject
        assert count - first_count == pytest.approx(kernel.slices - first_kernel.slices, rel=0.02,
                                                    abs=3), subject
        assert totals(daemon, "node")[1] - node_before[1] >= waited_us - first_us - 1
        assert sum(row["count"] for row in daemon.table(f"{subject}/latency_histogram")) == count


def compare_quantiles(daemon, subject, exact, tolerance):
    stat = daemon.keyed(f"{subject}/latency_stat")
    # The few waits that the workload could not time itself may lie anywhere in the order.
    untimed = stat["count"] - len(exact)
    assert 0 <= untimed < len(exact) / 4
    longest = max(exact[-1], stat["total_us"] - sum(exact))
    bounds = [0] * untimed + sorted(exact) + [longest] * untimed
    for key, quantile in (("p50_us", 0.5), ("p90_us", 0.9), ("p99_us", 0.99), ("max_us", 1)):
        rank = math.ceil(quantile * stat["count"] - 1e-9)
        low, high = bounds[rank - 1], bounds[rank - 1 + untimed]
        assert low * (1 - tolerance) <= stat[key] <= high * (1 + tolerance), (subject, key)
    assert daemon.value(f"{subject}/latency") == pytest.approx(stat["p99_us"] / 1000, abs=0.001)


def test_quantiles_agree_with_the_exact_waits(bed):
    daemon = traced(bed.daemon(window=300))
    favoured(bed.cgroups).child("rivals").work("forks 2 threads 2 spin", cpus=CPU)
    group = bed.cgroups.child("a")
    processes = [group.spawn(workload("own_waits"), 150, cpus=CPU) for _ in range(2)]
    waits = [[int(ns) / 1000 for ns in process.read_line().split()] for process in processes]
    at_rest(*(process.ready().pid for process in processes))
    compare_quantiles(daemon, "containers/a", sorted(waits[0] + waits[1]), 0.05)
    compare_quantiles(daemon, f"tasks/{processes[0].pid}", sorted(waits[0]), 0.125)


def test_a_woken_container_gets_its_own_waits(cgroups, daemon):
    """Whether a lone sleeper waits is the scheduler's choice. Of five woken at once, four must."""
    rounds, group = 20, cgroups.child("woken")
    steps = "ready input burn 0.001 " * rounds + "ready sleep"
    woken = [group.spawn("chrt", "--batch", 0, workload("work"), *steps.split(),
                         stdin=subprocess.PIPE, cpus=CPU).ready() for _ in range(5)]
    hog = cgroups.child("hog").work("threads 3 spin", cpus=CPU)
    pipes = [process.stdin.fileno() for process in woken]
    waker = cgroups.child("waker").spawn("tee", *(f"/dev/fd/{pipe}" for pipe in pipes),
                                         stdin=subprocess.PIPE, pass_fds=pipes, cpus=CPUS[0])
    pids = {"containers/woken": [process.pid for process in woken], "containers/waker": [waker.pid]}
    everyone = *pids["containers/woken"], waker.pid
    at_rest(*everyone)
    before = {subject: (*totals(daemon, subject), schedstat(*pids[subject])) for subject in pids}

    for _ in range(rounds):
        print(file=waker.stdin, flush=True)
        for process in woken:
            process.ready()
    hog.end()
    at_rest(*everyone)
    expected_us, measured_us = {}, {}
    for subject in pids:
        first_count, first_us, first = before[subject]
        (count, waited_us), kernel = totals(daemon, subject), schedstat(*pids[subject])
        assert count - first_count == pytest.approx(kernel.slices - first.slices, abs=3), subject
        expected_us[subject] = (kernel.wait_ns - first.wait_ns) / 1000
        measured_us[subject] = waited_us - first_us
        # The kernel does not advance its clock between a wake-up and the preemption that follows.
        assert measured_us[subject] == pytest.approx(expected_us[subject], rel=0.02,
                                                     abs=200 * (count - first_count)), subject
    assert totals(daemon, "containers/woken")[0] > before["containers/woken"][0] + 20
    assert expected_us["containers/woken"] > 30000
    assert measured_us["containers/woken"] == pytest.approx(expected_us["containers/woken"],
                                                            rel=0.02, abs=10000)


def test_no_wait_exceeds_the_elapsed_time(bed):
    """Nor is what a thread had waited before the mount, or the time it slept, taken for one."""
    cgroups = bed.cgroups
    old = cgroups.child("old").work("threads 4 burn 0.1 ready tick 0.2", cpus=CPU)
    for _ in range(4):
        old.ready()
    assert schedstat(old.pid).wait_ns > 5e8
    start, before = time.monotonic(), schedstat(old.pid)
    daemon = traced(bed.daemon(window=300))
    wait_until(lambda: totals(daemon, "containers/old")[0] >= 12)

    stat, node = (daemon.keyed(f"{subject}/latency_stat") for subject in ("containers/old", "node"))
    elapsed_us = (time.monotonic() - start) * 1e6
    assert stat["total_us"] <= (schedstat(old.pid).wait_ns - before.wait_ns) / 1000 + 100000
    assert max(stat["max_us"], node["max_us"]) <= elapsed_us


@pytest.mark.guest
def test_queue_size_counts_runnable_threads_off_the_cpu(cgroups, daemon):
    busy = cgroups.child("busy")
    sleeper = cgroups.child("asleep").work("threads 4 ready sleep").ready()
    for _ in range(4):
        busy.work("ready spin", cpus=CPU).ready()
    threaded = cgroups.child("threaded").work("threads 3 sleep 0.1 ready spin", cpus=CPU)
    threaded.send_signal(signal.SIGSTOP)
    at_rest(sleeper.pid)

    def sizes(subject):
        return collections.Counter(daemon.value(f"{subject}/queue_size") for _ in range(10))

    assert set(sizes("containers/busy")) <= {3, 4}
    if len(CPUS) > 1:
        wait_until(lambda: sizes("containers/busy")[3] > 5)
    assert set(sizes("containers/asleep")) == set(sizes(f"tasks/{sleeper.pid}")) == {0}
    wait_until(lambda: set(sizes("containers/threaded")) == {0}, "stopped threads to be left out")

    threaded.send_signal(signal.SIGCONT)
    for _ in range(3):
        threaded.ready()
    assert set(sizes(f"tasks/{threaded.pid}")) <= {2, 3}
    wait_until(lambda: min(sizes("node")) >= 6)

    cgroups.kill()
    wait_until(lambda: daemon.value("node/queue_size") < runnable_on_the_node())


def test_throttled_threads_are_queued_and_their_waits_counted(cgroups, daemon):
    group = cgroups.child("a")
    group.work("ready spin", cpus=CPU).ready()
    group.set_quota(0.2)

    def waits_out_the_period():
        assert 60 < daemon.value("containers/a/latency") < 110
        return sum(daemon.value("containers/a/queue_size") for _ in range(5)) == 5

    wait_until(waits_out_the_period, timeout=FEW_WINDOWS)


def test_a_starved_thread_shows_the_age_of_its_wait(cgroups, daemon):
    starved, hog = cgroups.child("starved"), cgroups.child("hog")
    victim = starved.work("ready spin", cpus=CPU).ready()
    set_weight(starved, 1)
    set_weight(hog, 10000)
    hog.work("spin", cpus=CPU)

    def read_during_one_wait():
        """When the victim gets a turn is the scheduler's choice."""
        before = schedstat(victim.pid)
        stat = daemon.keyed("containers/starved/latency_stat")
        ages = [timed(lambda: daemon.value(f"{subject}/latency"))
                for subject in ("containers/starved", f"tasks/{victim.pid}")]
        recent = blocked(daemon, "containers/starved", "recent_ms")
        neighbors = daemon.table("containers/starved/neighbors")
        is_one_wait = stat["count"] == 0 and schedstat(victim.pid) == before
        return is_one_wait and (stat["window_ms"], ages, recent, neighbors)

    window_ms, ages, recent, neighbors = wait_until(read_during_one_wait, timeout=30)
    (age, then, slack), (task_age, now, task_slack) = ages
    assert age >= window_ms >= 1000
    assert task_age - age == pytest.approx(now - then, abs=slack + task_slack + 1)
    assert 900 < recent["queue_other"] == pytest.approx(sum(recent.values()), rel=0.01)
    assert "hog" in [row["name"] for row in neighbors]


def test_recent_figures_forget_and_totals_do_not(cgroups, daemon):
    process = cgroups.child("a").work("threads 3 burn 0.15 ready sleep", cpus=CPU).ready()
    at_rest(process.pid)
    subjects = "containers/a", f"tasks/{process.pid}"
    before = [totals(daemon, subject) for subject in subjects]
    assert before[0][1] > 5e5

    wait_until(lambda: all(daemon.read(f"{subject}/latency") == "0.000\n" for subject in subjects))
    for subject, earlier in zip(subjects, before):
        stat = daemon.keyed(f"{subject}/latency_stat")
        assert (stat["count"], totals(daemon, subject)) == (0, earlier)
        assert "p99_us" not in stat
        wait_until(lambda: 1000 <= daemon.keyed(f"{subject}/latency_stat")["window_ms"] <= 2100)


def test_a_tasks_cpu_use_agrees_with_the_kernel(bed):
    cgroups = bed.cgroups
    daemon = traced(bed.daemon(window=300))
    start = time.monotonic()
    process = favoured(cgroups).child("a").work("threads 2 burn 0.3 ready sleep", cpus=CPU)
    kernel_ms = at_rest(process.ready().pid).run_ns / 1e6

    def assert_agrees(read_percent):
        """The span grows, so the percentage is of one between those before and after."""
        path = f"tasks/{process.pid}/cpu_stat"
        before, percent, after = daemon.keyed(path), read_percent(), daemon.keyed(path)
        assert percent / 100 * before["window_ms"] <= running_ms * 1.1
        assert percent / 100 * after["window_ms"] >= running_ms * 0.9

    # Unlike the kernel's figure, it has the time that a hypervisor steals, and not that between a
    # wake-up and the context switch.
    running_ms = blocked(daemon, f"tasks/{process.pid}")["running"]
    assert min(kernel_ms, 600) * 0.9 <= running_ms <= (time.monotonic() - start) * 1000
    threads = f"tasks/{process.pid}/threads"
    assert len(daemon.table(threads)) == 2
    assert_agrees(lambda: daemon.value(f"tasks/{process.pid}/cpu_percent"))
    assert_agrees(lambda: daemon.rows("containers/a/top", "pid")[process.pid]["cpu_percent"])
    assert_agrees(lambda: daemon.rows("node/top", "pid")[process.pid]["cpu_percent"])
    assert_agrees(lambda: sum(row["cpu_percent"] for row in daemon.table(threads)))
    assert daemon.rows("containers/a/top", "pid")[process.pid]["latency"] == \
        daemon.value(f"tasks/{process.pid}/latency") > 0
