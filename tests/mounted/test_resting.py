"""Among many containers, those at rest have their cgroups read in turns."""

import subprocess

import pytest

from harness import run, wait_until
from harness.load import crowd, wait_listing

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

    wait_until(lambda: usage_mb() >= 30)
    file.unlink()
    wait_until(lambda: usage_mb() < 5, "its turn")
