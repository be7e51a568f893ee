"""Among many containers, those at rest are read in turns, and have one record a minute."""

import os
import signal
import subprocess
import time

import pytest

from harness import run, wait_until
from harness.clocks import Clocks
from harness.load import crowd, wait_listing
from harness.past import at, recorded
from harness.runs import seconds

pytestmark = pytest.mark.root


def resting(daemon):
    return daemon.status()["resting_containers"]


def test_one_that_stirs_is_read_in_that_very_window(bed, cgroups):
    cgroup = cgroups.child("a")
    process = cgroup.work("ready input touch 40 ready input", stdin=subprocess.PIPE).ready()
    daemon = bed.daemon()
    wait_until(lambda: len(daemon.table("containers/a/history")) > 2, "rows")
    assert resting(daemon) == 0

    wait_listing(daemon, crowd(cgroups, "rest", 450) | {"a"}, timeout=60)
    wait_until(lambda: resting(daemon) > 330, "four in five to rest")
    before = daemon.table("containers/a/history")[-1]
    assert before["cpu_percent"] == 0 and before["memory_mb"] < 5 and before["latency"] == 0

    process.stdin.write("\n")
    process.stdin.flush()
    process.ready()
    known = len(daemon.table("containers/a/history"))
    rows = wait_until(lambda: daemon.table("containers/a/history")[known + 2:] and
                      daemon.table("containers/a/history"), "later rows")
    worked = [place for place, row in enumerate(rows) if row["running_percent"] > 0.1]
    assert rows[worked[-1]]["cpu_percent"] > 0
    assert all(row["memory_mb"] > 40 for row in rows[worked[-1]:])


def test_memory_that_is_taken_from_one_at_rest_is_recorded(bed, cgroups):
    cgroup, file = cgroups.child("a"), bed.folder() / "file"
    cgroup.work("ready sleep").ready()
    run("dd", "if=/dev/zero", f"of={file}", "bs=1M", "count=30", "conv=fsync", cgroup=cgroup)
    daemon = bed.daemon()
    wait_listing(daemon, crowd(cgroups, "rest", 450) | {"a"}, timeout=60)
    wait_until(lambda: resting(daemon) > 330, "four in five to rest")

    def usage_mb():
        return daemon.keyed("at/1s-ago/containers/a/memory_stat")["usage_bytes"] >> 20

    assert wait_until(usage_mb) > 15  # a kernel may page out some of its own accord
    file.unlink()
    wait_until(lambda: usage_mb() < 5, "its turn")


@pytest.mark.guest_only  # on v1, io_stat has no writeback
def test_writeback_for_one_at_rest_is_recorded_at_once(bed, cgroups):
    cgroup, file = cgroups.child("a"), bed.folder() / "file"
    cgroup.work("ready sleep").ready()
    daemon = bed.daemon()
    wait_listing(daemon, crowd(cgroups, "rest", 210) | {"a"}, timeout=60)
    wait_until(lambda: resting(daemon) > 190, "nearly all to rest")
    run("dd", "if=/dev/zero", f"of={file}", "bs=1M", "count=30", cgroup=cgroup)
    known = len(daemon.table("containers/a/history"))
    wait_until(lambda: len(daemon.table("containers/a/history")) > known + 3, "more rows")

    run("sync", "--file-system", file)  # which has a kernel thread do it
    recorded(daemon), recorded(daemon)
    then = daemon.keyed(f"{at(recorded(daemon))}/containers/a/io_stat")
    assert then["write_bytes"] >= 30 << 20


def record_age(daemon, clocks, name):
    """How long before a moment ago the record ends that answers for then."""
    when = int(clocks.time()) - 3
    info = daemon.keyed(f"{at(when)}/containers/{name}/info")
    return when - seconds(info["time"])


def test_its_record_stands_until_it_stirs_or_is_held(bed, cgroups):
    worker = cgroups.child("worker").work("ready input burn 0.3 sleep", stdin=subprocess.PIPE)
    sleeper = cgroups.child("sleeper").work("ready sleep")
    worker.ready(), sleeper.ready()
    paused = cgroups.child("paused")
    paused.work("ready sleep").ready()
    names = {"worker", "sleeper", "paused"}
    clocks = Clocks(bed)
    daemon = bed.daemon(**clocks.options)
    wait_listing(daemon, crowd(cgroups, "rest", 250) | names, timeout=60)
    wait_until(lambda: resting(daemon) > 230, "nearly all to rest")

    clocks.set(wall=120 - int(time.time()) % 60)  # which begins a minute
    begun = clocks.time()
    wait_until(lambda: clocks.time() > begun + 5 and min(
        record_age(daemon, clocks, name) for name in (*names, "c0", "c1")) > 3,
        "records to stand", timeout=70)
    assert daemon.read(f"{at(clocks.time() - 3)}/containers/c0/diagnosis") == \
        daemon.read("containers/c0/diagnosis")
    rows = daemon.table("containers/c0/history")[-5:-1]
    assert all(row["severity"] == 0 and row["cpu_percent"] == 0 and
               row["memory_peak_mb"] == row["memory_mb"] for row in rows), rows

    worker.stdin.write("\n")
    worker.stdin.flush()
    os.kill(sleeper.pid, signal.SIGSTOP)
    paused.freeze()
    stirred = clocks.time()
    wait_until(lambda: clocks.time() > stirred + 5)
    then = f"{at(stirred + 3)}/containers"
    assert daemon.keyed(f"{then}/worker/cpu_stat")["usage_us"] > 300000
    assert daemon.rows(f"{then}/sleeper/blocked", "state")["other"]["recent_ms"] > 500
    assert daemon.keyed(f"{then}/paused/info")["state"] == "frozen"

    cgroups.freeze()  # of which its containers hear nothing
    frozen = clocks.time()
    wait_until(lambda: clocks.time() > frozen + 5)
    assert daemon.keyed(f"{at(frozen + 3)}/containers/c1/info")["state"] == "frozen"
