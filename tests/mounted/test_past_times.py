"""No name of a time gives another moment's data."""

import datetime
import os
import re
import signal
import subprocess
import time
import uuid
import zoneinfo

import pytest

from harness import wait_until
from harness.clocks import Clocks, own_boot_id
from harness.nats import Server, start_node, wait_joined
from harness.past import at, is_absent, recorded
from harness.runs import seconds
from harness.stores import HOUR

pytestmark = pytest.mark.root


def mark(daemon, cgroups, name, now=time.time):
    """Gives a time, with a second on each side, at which only a container of that name ran."""
    cgroup = cgroups.child(name)
    cgroup.work("ready sleep").ready()
    wait_until(lambda: daemon.list(f"{at(recorded(daemon, now))}/containers") == [name], name)
    recorded(daemon, now)
    when = recorded(daemon, now)
    recorded(daemon, now)
    cgroup.remove()
    return when


def names(daemon, moment):
    return daemon.list(f"{moment}/containers")


def test_every_form_names_the_same_moment(bed, cgroups):
    daemon = bed.daemon(env={"TZ": "Asia/Kathmandu"})
    when = round(mark(daemon, cgroups, "a"))
    utc = datetime.datetime.fromtimestamp(when, datetime.timezone.utc)
    local = utc.astimezone(zoneinfo.ZoneInfo("Asia/Kathmandu"))
    info = daemon.read(f"at/@{when}/containers/a/info")
    for name in (f"{utc:%FT%TZ}", local.isoformat(), f"{local:%FT%T}", f"{local:%F %T}",
                 f"{local:%T}", f"{utc:%T}Z"):
        assert daemon.read(f"at/{name}/containers/a/info") == info, name
    before = time.time()
    then = seconds(daemon.keyed(f"at/{before - when:.0f}s-ago/node/info")["time"])
    assert when - 3 < then < when + 3 + time.time() - before

    for name in ("now", "25:00", "3", "@", "@1x", "-1m-ago", "1y-ago", "2026-02-30T03:00", "@0",
                 f"@{when + HOUR}", f"@{when - HOUR}", "1h-ago", "9999d-ago", f"{utc:%T}"):
        assert is_absent(daemon, f"at/{name}"), name


def test_a_time_without_a_daemon_is_not_there(cgroups, daemon):
    cgroups.child("a").work("ready sleep").ready()
    first = recorded(daemon)
    daemon.stop()
    down = time.time()
    daemon.start()
    second = recorded(daemon)
    daemon.kill_worker()
    third = recorded(daemon)

    worker = daemon.worker_pid()
    daemon.expect_worker_changes()
    os.kill(worker, signal.SIGSTOP)
    asleep = time.time() + 0.5
    time.sleep(3.2)
    os.kill(worker, signal.SIGCONT)
    last = recorded(daemon)
    for when in first, second, third, last:
        assert abs(seconds(daemon.keyed(f"{at(when)}/node/info")["time"]) - when) < 2
    assert is_absent(daemon, at(down)) and is_absent(daemon, at(asleep))


def test_a_run_that_fails_is_kept_though_the_next_begins_in_its_window(bed, cgroups):
    daemon, cgroup = bed.daemon(window=2), cgroups.child("a")
    process = cgroup.work("ready input exit 3", stdin=subprocess.PIPE).ready()
    recorded(daemon)
    process.communicate("\n")
    wait_until(lambda: daemon.keyed("exited/a/info"), "the end")
    ended = time.time()
    cgroup.work("ready sleep").ready()
    recorded(daemon)
    found = [daemon.table(f"{at(when)}/containers/a/diagnosis")[0]["rule"]
             for when in (ended - 0.5, ended, time.time() - 0.5)
             if not is_absent(daemon, at(when))]
    assert "failed" in found


def end_run(daemon, cgroup, status):
    """Gives a time at which it has just ended."""
    process = cgroup.work(f"ready input exit {status}", stdin=subprocess.PIPE).ready()
    wait_until(lambda: daemon.keyed("containers/a/info")["state"] == "running", "its start")
    process.communicate("\n")
    ended = time.time()
    wait_until(lambda: daemon.keyed("exited/a/info")["reason"] == f"exit:{status}", "its end")
    return ended


@pytest.mark.parametrize("then", ["a clean run", "a crash"])
def test_a_run_that_fails_is_kept_whatever_follows_in_its_window(bed, cgroups, then):
    daemon, cgroup = bed.daemon(window=3), cgroups.child("a")
    recorded(daemon)
    ended = end_run(daemon, cgroup, 3)
    if then == "a clean run":
        end_run(daemon, cgroup, 0)
    cgroup.remove()
    if then == "a crash":
        daemon.kill_worker()
    recorded(daemon)
    assert daemon.keyed(f"{at(ended)}/containers/a/info")["reason"] == "exit:3"
    assert daemon.table(f"{at(ended)}/containers/a/diagnosis")[0]["rule"] == "failed"
    assert "failed: " in daemon.read("events")


def test_a_time_of_day_is_the_latest_though_the_clock_has_yet_to_reach_it_again(bed, cgroups):
    clocks = Clocks(bed)
    daemon = bed.daemon(**clocks.options)
    when = mark(daemon, cgroups, "a")
    clocks.set(wall=-600)
    assert names(daemon, f"at/{time.strftime('%T', time.gmtime(when))}Z") == ["a"]


def test_a_step_of_the_clock_moves_nothing(bed, cgroups):
    clocks = Clocks(bed)
    daemon = bed.daemon(**clocks.options)
    first = mark(daemon, cgroups, "first")
    report = f"{at(first)}/containers/first/report.html"
    marks = re.findall("<circle [^>]*>", daemon.read(report))
    clocks.set(wall=HOUR)
    assert marks and re.findall("<circle [^>]*>", daemon.read(report)) == marks
    ahead = mark(daemon, cgroups, "ahead", clocks.time)
    assert names(daemon, at(first)) == ["first"] and names(daemon, at(ahead)) == ["ahead"]
    assert is_absent(daemon, at(first + HOUR)) and is_absent(daemon, at(ahead - HOUR))
    assert "first" in names(daemon, f"at/{time.time() - first:.3f}s-ago")
    assert is_absent(daemon, f"at/{clocks.time() - first:.3f}s-ago")
    rows = daemon.table(f"{at(first)}/containers/first/history")
    assert abs(seconds(rows[-1]["time"]) - first) < 2.5

    # Now it shows the first time again.
    cgroups.child("again").work("ready sleep").ready()
    clocks.set(wall=round(first - time.time()) - 4)
    wait_until(lambda: clocks.time() > first + 2 and is_absent(daemon, at(first)), "its record")
    assert is_absent(daemon, at(ahead))
    assert names(daemon, f"at/{time.strftime('%T', time.gmtime(first))}Z") == ["again"]
    assert "first" in names(daemon, f"at/{time.time() - first:.3f}s-ago")


def test_another_boot_is_kept_apart(bed, cgroups):
    """Its boot clock shows the same times again."""
    clocks = Clocks(bed)
    boot_id, options = own_boot_id(bed)
    daemon = bed.daemon(**clocks.options, **options, no_bpf=True)
    first = mark(daemon, cgroups, "first")
    daemon.stop()

    boot_id.write_text(f"{uuid.uuid4()}\n")
    clocks.set(wall=600, boot=round(first - time.time()) - 3)
    daemon.start()
    second = mark(daemon, cgroups, "second", clocks.time)
    assert daemon.keyed(f"{at(second)}/node/info")["id"] == boot_id.read_text().strip()
    assert names(daemon, at(first)) == ["first"] and names(daemon, at(second)) == ["second"]
    assert is_absent(daemon, at(first + 300))


def test_another_node_answers_for_its_own_past(bed):
    server = Server(bed).start()
    a = start_node(bed, "a", server.url)
    cgroup = a.cgroups.child("paused")
    cgroup.work("ready sleep").ready()
    cgroup.freeze()
    a.wait_listed("paused")
    recorded(a)
    when = recorded(a)
    cgroup.thaw()
    cgroup.remove()

    b = start_node(bed, "b", server.url)
    wait_joined(a, b)
    there = f"{at(when)}/nodes/a"
    assert b.list(f"{there}/containers") == ["paused"]
    for name in "info", "diagnosis", "blocked", "profile.json":
        assert b.read(f"{there}/containers/paused/{name}") == a.read(
            f"{at(when)}/containers/paused/{name}")
    assert b.table(f"{there}/containers/paused/diagnosis")[0]["rule"] == "frozen"
    assert "frozen" in b.read(f"{there}/summary")
    assert is_absent(b, f"{at(when)}/node/info") and is_absent(b, f"{at(when - 600)}/nodes/a/info")
    assert is_absent(b, "nodes/a/containers/paused")
