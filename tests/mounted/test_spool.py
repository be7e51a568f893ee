"""What waits in memory for a disk that is frozen, full or taken, and what a killed worker leaves.

A read that hangs fails the test by the harness's limit: no fault here ends by itself.
"""

import contextlib
import errno
import fcntl
import os
import shutil
import signal
import time
from pathlib import Path

import pytest

from harness import BUILD, run, wait_until
from harness.disks import frozen
from harness.load import clerk_of
from harness.mounts import detach
from harness.nats import job_cgroup
from harness.processes import open_files
from harness.runs import await_finished, await_running, reasons, restarts, run_once, seconds
from harness.stores import open_store

pytestmark = pytest.mark.root


@contextlib.contextmanager
def full(disk):
    with pytest.raises(OSError, match="No space"):
        (disk / "ballast").write_bytes(bytes(3 << 20))
    yield
    (disk / "ballast").unlink()


@contextlib.contextmanager
def locked(folder):
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


@pytest.fixture
def small_disk(bed):
    disk = bed.folder()
    run("mount", "-t", "tmpfs", "-o", "size=2m", "small", disk)
    bed.defer(detach, disk)
    return disk


def start_from_copy(bed, disk):
    program = Path(shutil.copy(BUILD / "profilefs", bed.folder()))
    return bed.daemon(program=program, state_dir=disk / "state")


def await_store(daemon, words):
    wait_until(lambda: words in daemon.status()["store"], f"status to say {words!r}")
    return daemon.status()


def await_written(daemon):
    def written():
        status = daemon.status()
        return status["store"] == "ok" and status["store_unwritten_records"] == 0
    wait_until(written, "the spool to be written")
    assert daemon.status()["store_dropped_records"] == 0


def history(daemon, name):
    return wait_until(lambda: daemon.table(f"containers/{name}/history"), "its history")


def values(rows):
    """Without their times, which another worker may round the other way."""
    return [list(row.values())[1:] for row in rows]


def run_job(daemon, cgroup, steps=""):
    process = cgroup.work(f"{steps} ready sleep").ready()
    wait_until(lambda: daemon.keyed("jobs/7/info")["state"] == "running", "the job")
    process.end()
    wait_until(lambda: daemon.keyed("jobs/7/info")["state"] == "exited", "its end")


def start_live(daemon, cgroups):
    cgroups.child("live").work("touch 20 ready sleep").ready()
    await_running(daemon, "live")
    assert restarts(daemon, "live") == 0


def test_a_frozen_disk_holds_up_no_worker_and_loses_nothing(bed, cgroups):
    disk = bed.loop_device().mount()
    daemon, group = start_from_copy(bed, disk), cgroups.child("a")
    start_live(daemon, cgroups)
    run_once(daemon, group, "a", 1)
    await_finished(daemon, "a", 1)
    early = history(daemon, "live")
    wait_until(lambda: "total_oom_kills" in daemon.keyed("containers/live/memory_stat"))

    with frozen(disk):
        run_once(daemon, group, "a", 2)
        status = await_store(daemon, "stalled")
        assert status["store_stalled_ms"] >= 1000
        held = open_files(clerk_of(daemon.worker_pid())).values()
        assert not [file for file in held if "fuse" in file or "bpf" in file]

        for count, replace in enumerate([daemon.reload, daemon.kill_worker,
                                         daemon.upgrade], 2):
            replace()
            assert daemon.value("containers/live/memory_mb") >= 20
            assert daemon.status()["store_stalled_ms"] > status["store_stalled_ms"]
            assert daemon.status()["store_unwritten_records"] > 0
            assert (restarts(daemon, "live"), restarts(daemon, "a")) == (0, count - 1)
            assert daemon.keyed("containers/live/memory_stat")["total_oom_kills"] == 0
            assert daemon.table("containers/live/history") == [], "not one with a gap"
            run_once(daemon, group, "a", count + 1)
        run_once(daemon, cgroups.child("new"), "new", 9)
        assert await_finished(daemon, "new", 1) == ["exit:9"]
        thawed = time.time()

    await_written(daemon)
    rows = history(daemon, "live")
    assert values(rows[:len(early)]) == values(early)
    assert any(seconds(early[-1]["time"]) < seconds(row["time"]) < thawed for row in rows)
    daemon.kill()
    daemon.start()
    assert await_finished(daemon, "a", 5) == [f"exit:{status}" for status in range(1, 6)]
    assert [restarts(daemon, name) for name in ("live", "a", "new")] == [0, 4, 0]


def test_a_frozen_disk_holds_up_no_stop_or_start(bed, cgroups):
    disk = bed.loop_device().mount()
    daemon, group = bed.daemon(state_dir=disk / "state"), cgroups.child("a")
    run_once(daemon, group, "a", 1)
    await_finished(daemon, "a", 1)
    start_live(daemon, cgroups)
    with frozen(disk):
        run_once(daemon, group, "a", 2)
        daemon.stop()
        daemon.start()
        assert daemon.value("containers/live/memory_mb") >= 20
        assert daemon.status()["store"] != "ok"
        run_once(daemon, group, "a", 3)
    await_written(daemon)
    assert await_finished(daemon, "a", 3) == ["exit:1", "exit:2", "exit:3"]
    assert restarts(daemon, "live") == 0


def test_reads_that_hang_fail_and_then_recover(cgroups, daemon):
    start_live(daemon, cgroups)
    run_once(daemon, cgroups.child("a"), "a", 1)
    await_finished(daemon, "a", 1)
    await_written(daemon)
    clerk = clerk_of(daemon.worker_pid())
    os.kill(clerk, signal.SIGSTOP)
    try:
        with pytest.raises(OSError) as error:
            daemon.read("exited/a/info")
        assert error.value.errno == errno.EIO
        await_store(daemon, "stalled")
        run_once(daemon, cgroups.child("a"), "a", 2)
        assert restarts(daemon, "a") == 1
    finally:
        os.kill(clerk, signal.SIGCONT)
    await_written(daemon)
    assert await_finished(daemon, "a", 2) == ["exit:1", "exit:2"]


def test_what_a_full_disk_refuses_outlives_workers_and_mounts(bed, cgroups, small_disk):
    daemon, group = start_from_copy(bed, small_disk), cgroups.child("a")
    run_once(daemon, group, "a", 0)
    await_finished(daemon, "a", 1)
    with full(small_disk):
        for count, replace in enumerate([daemon.reload, daemon.kill_worker, daemon.upgrade,
                                         lambda: (daemon.stop(), daemon.start())], 1):
            run_once(daemon, group, "a", count)
            assert restarts(daemon, "a") == count
            assert await_store(daemon, "the disk is full")["store_unwritten_bytes"] > 0
            replace()
            assert restarts(daemon, "a") == count
    await_written(daemon)
    assert not list(daemon.folder.glob("*.spool"))
    daemon.kill()
    assert await_finished(daemon.start(), "a", 5) == [f"exit:{status}" for status in range(5)]


def test_runs_are_shown_while_a_salvage_waits_for_room(bed, cgroups, small_disk):
    daemon, group = bed.daemon(state_dir=small_disk / "state"), cgroups.child("a")
    run_once(daemon, group, "a", 1)
    await_finished(daemon, "a", 1)
    daemon.stop()
    with open(daemon.state_dir / "store.db", "r+b") as file:
        file.write(bytes(100))
    with full(small_disk):
        await_store(daemon.start(), "cannot be salvaged yet")
        run_once(daemon, group, "a", 2)
        assert await_finished(daemon, "a", 1) == ["exit:2"]
    assert await_finished(daemon, "a", 2) == ["exit:1", "exit:2"]
    assert restarts(daemon, "a") == 1


def test_a_spool_is_not_written_over_what_another_has_stored_since(bed, cgroups, small_disk):
    first, group = bed.daemon(state_dir=small_disk / "state"), cgroups.child("a")
    await_written(first)
    with full(small_disk):
        run_once(first, group, "a", 1)
        assert restarts(first, "a") == 0
        await_store(first, "the disk is full")
        first.stop()
    second = bed.daemon(state_dir=first.state_dir)  # which looks for a spool in another place
    for status in 2, 3:
        run_once(second, group, "a", status)
    await_finished(second, "a", 2)
    second.stop()
    first.expect_worker_changes()  # if the disk is slow to tell of the other
    assert await_finished(first.start(), "a", 2) == ["exit:2", "exit:3"]
    assert first.status()["store_dropped_records"] > 0


def test_a_killed_worker_leaves_every_row(cgroups, daemon):
    start_live(daemon, cgroups)
    wait_until(lambda: len(history(daemon, "live")) >= 2, "more than the row written at once")
    run_once(daemon, cgroups.child("brief"), "brief")
    await_finished(daemon, "brief", 1)
    rows = history(daemon, "live")
    daemon.kill_worker()
    assert values(history(daemon, "live")[:len(rows)]) == values(rows)
    assert history(daemon, "brief")


@pytest.mark.tsan
def test_a_store_that_was_locked_is_taken_up_with_all_that_came_meanwhile(cgroups, daemon):
    group = cgroups.child("a")
    run_once(daemon, group, "a", 1)
    job = job_cgroup(cgroups, 7)
    for _ in range(2):
        run_job(daemon, job)
    start_live(daemon, cgroups)
    early = history(daemon, "live")
    daemon.stop()
    with open_store(daemon.state_dir) as store:  # as after the wall clock was set back by a minute
        store.set_clock(time=store.clock()["time"] + 60)

    with locked(daemon.state_dir):
        daemon.start()
        await_store(daemon, "another profilefs")
        run_once(daemon, group, "a", 2)
        assert await_finished(daemon, "a", 1) == ["exit:2"]
        run_job(daemon, job, "burn 0.2")
        meanwhile = history(daemon, "live")
        daemon.reload()
    await_written(daemon)
    assert await_finished(daemon, "a", 2) == ["exit:1", "exit:2"]
    assert (restarts(daemon, "a"), restarts(daemon, "live"), reasons(daemon, "live")) == (1, 0, [])
    daemon.reload()
    wait_until(lambda: daemon.rows("jobs/7/quantiles", "metric")["cpu_time_ms"]["mean"] > 150,
               "the job's latest run")
    rows = history(daemon, "live")
    assert values(rows[:len(early)]) == values(early)
    assert any(abs(seconds(row["time"]) - seconds(meanwhile[0]["time"])) <= 2 and
               values([row]) == values(meanwhile[:1]) for row in rows[len(early):])
