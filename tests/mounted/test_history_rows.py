"""What a row of history covers."""

import os
import re
import subprocess

import pytest

from harness import IN_GUEST, WORK, wait_until
from harness.disks import LoopDevice
from harness.nats import Server, job_cgroup, start_node, wait_joined
from harness.released import released_program
from harness.runs import await_finished, seconds
from mounted.test_discovery import name_docker_container

pytestmark = pytest.mark.root
MB = 2**20


def rows_after(daemon, path, action):
    """The rows that the action can be in, and one more. It begins as a window does."""
    known = len(daemon.table(path))
    known = wait_until(lambda: (count := len(daemon.table(path))) > known and count, "a new row")
    action()
    done = len(daemon.table(path)) + 1  # a window may have been measured and have no row yet
    return wait_until(lambda: len(rows := daemon.table(path)) >= done + 2 and rows, "rows")[known:]


def cpu_ms(rows, window=1):
    return sum(row["cpu_percent"] for row in rows) * 10 * window


def run_in(group, steps):
    assert group.work(steps).wait(60) == 0


def job_member(cgroups, root, digit):
    labels = {"profilefs.job": "nightly"}
    name_docker_container(root, digit * 64, f"member{digit}", Config={"Labels": labels})
    return cgroups.child(f"docker/{digit * 64}")


@pytest.mark.parametrize("no_bpf", [False, True])
def test_a_burst_is_counted_once(bed, cgroups, no_bpf):
    group = cgroups.child("a")
    group.work("burn 0.2 ready sleep").ready()
    daemon = bed.daemon(window=2, no_bpf=no_bpf)
    before = group.cpu_usage_us()
    rows = rows_after(daemon, "containers/a/history", lambda: run_in(group, "burn 0.3"))
    used_ms = (group.cpu_usage_us() - before) / 1000
    assert cpu_ms(daemon.table("containers/a/history"), 2) == pytest.approx(used_ms, rel=0.15)
    assert rows[-1]["cpu_percent"] == 0
    assert (rows[-1]["memory_peak_mb"] is None) == no_bpf


def test_rows_add_up_to_the_cpu_time_of_short_runs_and_their_job(bed, cgroups):
    root = bed.folder()
    daemon = bed.daemon(docker_root=root)
    first, second = (job_member(cgroups, root, digit) for digit in "12")
    keeper = first.work("burn 0.15 ready input burn 0.15", stdin=subprocess.PIPE).ready()
    for count in (1, 2):
        run_in(second, "burn 0.1")
        await_finished(daemon, "member2", count)
    wait_until(lambda: daemon.table("containers/member1/history"), "a row")
    keeper.communicate("\n", timeout=60)
    await_finished(daemon, "member1", 1)
    rows_after(daemon, "node/history", lambda: None)

    used_ms = [group.cpu_usage_us() / 1000 for group in (first, second)]
    for path, expected in (("exited/member1", used_ms[0]), ("exited/member2", used_ms[1]),
                           ("jobs/label-nightly", sum(used_ms))):
        assert cpu_ms(daemon.table(f"{path}/history")) == pytest.approx(expected, rel=0.15), path


def test_rows_add_up_to_the_bytes_and_the_time_asleep(bed, cgroups):
    disk = LoopDevice(bed, direct=True)
    daemon = bed.daemon()
    group = cgroups.child("a")
    script = (f"dd if={disk.path} of=/dev/null bs=1M count=24 iflag=direct;"
              f"dd if=/dev/zero of={disk.path} bs=1M count=40 oflag=direct; exec sleep 1.5")
    # Read now, so that the programs themselves are in the page cache.
    subprocess.run(["sh", "-c", "dd --version; sleep 0"], check=True, capture_output=True)
    assert group.spawn("sh", "-c", script).wait(60) == 0
    await_finished(daemon, "a", 1)
    rows_after(daemon, "node/history", lambda: None)
    rows = daemon.table("exited/a/history")
    assert sum(row["read_mb_s"] for row in rows) == pytest.approx(24, rel=0.25)
    assert sum(row["write_mb_s"] for row in rows) == pytest.approx(40, rel=0.25)
    asleep_ms = 10 * sum(row["sleep_percent"] + row["idle_percent"] for row in rows)
    assert asleep_ms == pytest.approx(1500, rel=0.25)


def test_another_node_has_the_last_row_of_a_job(bed):
    server = Server(bed).start()
    runner, reader = (start_node(bed, name, server.url) for name in "ab")
    wait_joined(runner, reader)
    group = job_cgroup(runner.cgroups, 7)
    run_in(group, "burn 0.2")
    expected = pytest.approx(group.cpu_usage_us() / 1000, rel=0.15)
    wait_until(lambda: cpu_ms(reader.table("jobs/7/history")) == expected, "all of its CPU time")


def test_what_a_cgroup_used_before_the_mount_is_in_no_row(bed, cgroups):
    group = cgroups.child("a")
    run_in(group, "touch 60 burn 0.2")
    daemon = bed.daemon()
    before = group.cpu_usage_us()
    run_in(group, "burn 0.1")
    await_finished(daemon, "a", 1)
    rows_after(daemon, "node/history", lambda: None)
    rows = daemon.table("exited/a/history")
    assert cpu_ms(rows) == pytest.approx((group.cpu_usage_us() - before) / 1000, rel=0.15)
    assert max(row["memory_peak_mb"] for row in rows) < 10


def test_a_new_worker_goes_on_from_the_last_row(cgroups, daemon):
    group = cgroups.child("a")
    group.work("ready sleep").ready()
    daemon.wait_listed("a")
    rows_after(daemon, "containers/a/history", lambda: (run_in(group, "burn 0.3"), daemon.reload()))
    rows = daemon.table("containers/a/history")
    times = [seconds(row["time"]) for row in rows]
    spans = [1, *(later - earlier for earlier, later in zip(times, times[1:]))]
    assert sum(10 * row["cpu_percent"] * span for row, span in zip(rows, spans)) == pytest.approx(
        group.cpu_usage_us() / 1000, rel=0.25)


def test_the_nodes_rows_add_up_to_its_cpu_time(bed):
    def busy_ms():
        ticks = [int(word) for word in open("/proc/stat").readline().split()[1:]]
        return sum(ticks[field] for field in (0, 1, 2, 5, 6)) * 1000 / os.sysconf("SC_CLK_TCK")

    daemon = bed.daemon()
    wait_until(lambda: daemon.table("node/history"), "a row")
    first, before = len(daemon.table("node/history")), busy_ms()
    rows_after(daemon, "node/history", lambda: bed.work("burn 0.5").wait(60))
    used_ms, rows = busy_ms() - before, daemon.table("node/history")
    assert 450 <= cpu_ms(rows[first:])
    assert cpu_ms(rows[first + 1:-1]) <= used_ms * 1.1


def test_waits_are_in_the_row_in_which_they_ended(cgroups, daemon):
    group = cgroups.child("a")
    group.set_quota(0.05, period_us=200000)
    worker = group.work("ready input burn 0.03 ready sleep", stdin=subprocess.PIPE).ready()
    daemon.wait_listed("a")

    def waited_ms():
        return int(open(f"/proc/{worker.pid}/schedstat").read().split()[1]) / 1e6

    def burst():
        worker.stdin.write("\n")
        worker.stdin.flush()
        worker.ready()

    rows = rows_after(daemon, "containers/a/history", burst)
    assert max(row["latency"] for row in rows) > 100
    assert rows[-1]["latency"] == rows[-1]["queue_size"] == 0
    rows = daemon.table("containers/a/history")
    assert sum(row["queue_size"] for row in rows) * 1000 == pytest.approx(waited_ms(), rel=0.2)


@pytest.mark.guest
def test_a_spike_is_kept_though_an_earlier_one_was_higher(bed, cgroups):
    root = bed.folder()
    daemon = bed.daemon(docker_root=root)
    group = job_member(cgroups, root, "1")
    inner = group.child("inner")
    inner.work("touch 10 ready sleep").ready()
    daemon.wait_listed("member1")
    run_in(inner, "touch 120")
    rows_after(daemon, "containers/member1/history", lambda: None)

    rows = rows_after(daemon, "containers/member1/history", lambda: run_in(inner, "touch 40"))
    assert max(row["memory_peak_mb"] for row in rows) == pytest.approx(50, abs=5)
    assert rows[-1]["memory_peak_mb"] == pytest.approx(group.working_set_bytes() / MB, abs=1)
    for path in ("containers/member1", "jobs/label-nightly"):
        peaks = [row["memory_peak_mb"] for row in daemon.table(f"{path}/history")]
        assert max(peaks) == pytest.approx(130, abs=6), path
    assert re.search(r"^memory .* max 1[23]\d MB$", daemon.read("containers/member1/summary"), re.M)


def test_a_run_shorter_than_a_window_has_its_peak(cgroups, daemon):
    group = cgroups.child("a")
    worker = group.work("ready input touch 60", stdin=subprocess.PIPE).ready()
    wait_until(lambda: daemon.keyed("containers/a/info")["state"] == "running")
    worker.communicate("\n", timeout=60)
    group.remove()
    await_finished(daemon, "a", 1)
    rows_after(daemon, "node/history", lambda: None)
    peaks = [row["memory_peak_mb"] for row in daemon.table("exited/a/history")]
    assert max(peaks) == pytest.approx(60, abs=5)


@pytest.mark.parametrize("limit_mb", [None, pytest.param(100, marks=pytest.mark.guest)])
def test_file_cache_is_no_spike_and_hides_none(bed, cgroups, daemon, limit_mb):
    disk = bed.loop_device(160)
    group = cgroups.child("a")
    group.set_memory_limit(limit_mb)
    group.work("ready sleep").ready()
    daemon.wait_listed("a")

    def read_then(command):
        """A device's cache is dropped when its last user closes it."""
        script = f"exec <{disk.path}; dd of=/dev/null bs=1M status=none; {command}"
        assert group.spawn("sh", "-c", script).wait(120) == 0

    rows = rows_after(daemon, "containers/a/history", lambda: read_then("true"))
    assert max(row["memory_peak_mb"] for row in rows) < 20
    rows = rows_after(daemon, "containers/a/history", lambda: read_then(f"{WORK} touch 60"))
    assert 40 < max(row["memory_peak_mb"] for row in rows) < 80


@pytest.mark.guest
def test_the_node_has_its_peak(bed, daemon):
    def used_mb():
        sizes = {line.split(":")[0]: int(line.split()[1]) for line in open("/proc/meminfo")}
        return (sizes["MemTotal"] - sizes["MemAvailable"]) / 1024

    def spike():
        worker = bed.work("touch 150 ready sleep").ready()
        seen.append(used_mb())
        worker.end()

    seen = []
    rows = rows_after(daemon, "node/history", spike)
    peak = max(row["memory_peak_mb"] for row in rows)
    assert peak > seen[0] - 20
    assert peak < seen[0] + 50 or not IN_GUEST  # where nothing else runs


def test_a_small_container_is_shown_as_what_it_is(cgroups, daemon):
    group = cgroups.child("a")
    group.work("ready sleep").ready()
    daemon.wait_listed("a")
    [*_, row] = rows_after(daemon, "containers/a/history", lambda: None)
    assert 0 < row["memory_mb"] == pytest.approx(group.working_set_bytes() / MB, abs=0.3)
    summary = daemon.read("containers/a/summary")
    assert re.search(r"^memory .* max [1-9][\d.]* [kM]B$", summary, re.M)


def test_rows_of_the_last_release_keep_their_values(bed, cgroups):
    cgroups.child("a").work("touch 30 ready tick 0.01").ready()
    old = bed.daemon(program=released_program())
    rows = wait_until(lambda: len(rows := old.table("containers/a/history")) >= 2 and rows)
    old.stop()
    new = bed.daemon(state_dir=old.state_dir)
    kept = new.table("containers/a/history")[:len(rows)]
    assert kept == [{**dict.fromkeys(kept[0]), **row} for row in rows]


def test_a_job_of_small_members_has_their_sum(bed, cgroups):
    root = bed.folder()
    groups = [job_member(cgroups, root, digit) for digit in "123456789"]
    for group in groups:
        group.work("touch 0.15 ready sleep").ready()
    daemon = bed.daemon(docker_root=root)
    wait_until(lambda: daemon.value("jobs/label-nightly/memory_mb") == round(
        sum(group.working_set_bytes() for group in groups) / MB), "the members' sum")
