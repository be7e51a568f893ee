"""history."""

import time

import pytest

from harness import wait_until
from harness.runs import await_finished, await_running, reboots, restarts, seconds
from harness.stores import DAY, HOUR, MINUTE, encode_hour, open_store

pytestmark = pytest.mark.root


def await_rows(daemon, path, count):
    return wait_until(lambda: len(rows := daemon.table(path)) >= count and rows, f"{count} rows")


def times_of(rows):
    times = [seconds(row["time"]) for row in rows]
    assert times == sorted(set(times))
    return times


def test_a_row_a_window_that_outlives_the_daemon_and_the_container(cgroups, daemon):
    group = cgroups.child("a")
    began = time.time()
    group.work("touch 50 ready sleep").ready()
    settled = len(daemon.table("containers/a/history"))
    rows = await_rows(daemon, "containers/a/history", settled + 2)
    times = times_of(rows)
    assert began - 2 <= times[0] and times[-1] <= time.time() + 2
    assert len(rows) <= time.time() - began + 2
    assert rows[-1]["memory_mb"] == pytest.approx(group.working_set_bytes() / 2**20, abs=2)
    node_rows = await_rows(daemon, "node/history", 1)
    assert node_rows[-1]["memory_mb"] > 50

    daemon.stop()
    daemon.start()
    assert daemon.table("containers/a/history")[:len(rows)] == rows
    assert daemon.table("node/history")[:len(node_rows)] == node_rows
    group.remove()
    await_finished(daemon, "a", 1)
    assert daemon.table("exited/a/history")[:len(rows)] == rows


def test_older_rows_are_by_the_minute_and_end_at_7_days(bed, cgroups):
    cgroups.child("a").work("touch 20 ready sleep").ready()
    daemon = bed.daemon()
    fine = await_rows(daemon, "containers/a/history", 1)
    daemon.stop()
    with open_store(daemon.state_dir) as store:
        store.add_history(["a"], 8 * 24, encode_hour([(1500, 200, 7, 125)] * 60))
        # As if the node had then been down for three hours.
        store.set_clock(boot="another", unix=store.clock()["unix"] - 3 * HOUR)

    for _ in range(2):
        daemon.start()
        now = time.time()
        rows = daemon.table("containers/a/history")
        times = times_of(rows)
        assert times[0] == pytest.approx(now - 7 * DAY, abs=2 * MINUTE)
        archived = [row for row in rows if row["memory_mb"] == 7]
        assert {(row["latency"], row["queue_size"], row["cpu_percent"]) for row in archived} == {
            (1.5, 2, 12.5)}
        assert {b - a for a, b in zip(times, times[1:len(archived)])} == {MINUTE}

        folded = [row for row, at in zip(rows, times) if -3.1 * HOUR < at - now < -HOUR]
        assert len(folded) in (1, 2)
        assert folded[-1]["memory_mb"] == pytest.approx(fine[-1]["memory_mb"], abs=1)
        daemon.stop()


def test_the_journal_brings_rows_back_after_kill_9(cgroups, bed):
    """history_test.c checks how often it is written, and the benchmark what is lost."""
    cgroups.child("a").work("ready sleep").ready()
    daemon = bed.daemon()
    [first, *_] = await_rows(daemon, "containers/a/history", 1)

    def journaled():
        with open_store(daemon.state_dir) as store:
            return store.sql("SELECT 1 FROM records WHERE collection = 'journal'").fetchall()

    wait_until(journaled)
    daemon.kill()
    assert daemon.start().table("containers/a/history")[0] == first


@pytest.mark.guest_only
def test_a_step_in_the_wall_clock_harms_nothing(bed, cgroups, daemon):
    def set_clock(change):
        time.clock_settime(time.CLOCK_REALTIME, time.time() + change)

    def check_uptime():
        least = time.monotonic() - seen
        uptime = daemon.value("containers/a/uptime") / 1000
        assert least - 0.05 <= uptime <= time.monotonic() - before + 0.05

    group = cgroups.child("a")
    group.set_quota(0.3)
    before = time.monotonic()
    group.work("ready spin").ready()
    await_running(daemon, "a")
    seen = time.monotonic()
    count = len(await_rows(daemon, "containers/a/history", 3))

    for step in (400 * DAY, -800 * DAY):
        set_clock(step)
        bed.defer(set_clock, -step)
        check_uptime()
        assert 0 < daemon.value("containers/a/cpu_percent") < 100
        count += 2
        rows = await_rows(daemon, "containers/a/history", count)
        assert all(0 < row["cpu_percent"] < 100 for row in rows[2:])

    daemon.stop()
    daemon.start()
    check_uptime()
    assert restarts(daemon, "a") == reboots(daemon) == 0
    times = times_of(await_rows(daemon, "containers/a/history", len(rows) + 1))
    assert time.time() - (time.monotonic() - before) - 2 <= times[0]
    assert times[-1] <= time.time() + 2
