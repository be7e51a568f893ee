"""Followers of `events` get each one once and in order, by tail, poll and epoll."""

import errno
import os
import re
import select
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest

from harness import BUILD, SLOWDOWN, SOURCE, need_program, parse_table, run, wait_until
from harness.disks import frozen
from harness.events import Follower, Output, Stepper, await_event, events, limits
from harness.runs import run_once
from harness.scripts import Script
from harness.reporters import runtime_container

pytestmark = pytest.mark.root


def start_tail(bed, command, path):
    """Returns once it has opened the file and gone to sleep."""
    process = bed.spawn(*command, path, stderr=subprocess.STDOUT)
    output = Output(process)
    wait_until(lambda: "nanosleep" in Path(f"/proc/{process.pid}/wchan").read_text(), "its sleep")
    return output


@pytest.mark.tsan
def test_followers_go_on_through_a_crash_a_reload_and_an_upgrade(bed, cgroups):
    daemon = bed.daemon(program=Path(shutil.copy(BUILD / "profilefs", bed.folder())))
    stepper = Stepper(daemon, cgroups.child("web"), "web")
    root, own = daemon.mount / "events", daemon.mount / "containers/web/events"
    pacer = Follower(bed, own)
    stepper.step_seen(pacer, 120)  # more than one block, which tail reads backwards
    gnu, busybox = ["tail", "-s", "0.05"], [need_program("busybox"), "tail"]
    tails = [(start_tail(bed, command, path), first) for command, path, first in (
        ([*gnu, "-f"], own, 110), ([*gnu, "-n", "0", "-F"], root, 120),
        ([*gnu, "-n", "1000", "-f"], root, 0), ([*gnu, "-n", "+1", "-f"], own, 0),
        ([*busybox, "-f"], own, 110), ([*busybox, "-n", "0", "-F"], root, 120))]
    pollers = [(Follower(bed, root), 0), (Follower(bed, own, from_end=True), 120)]

    # Where the kernel cannot resend, a request that a killed worker had read fails.
    kills = [daemon.kill_worker] if daemon.status()["crash_recovery"] == "resend" else []
    for replace in (*kills, daemon.reload, daemon.upgrade, *kills, lambda: None):
        stepper.step_seen(pacer, 3)
        stepper.step()
        replace()
        for poller, _ in pollers:
            poller.await_rows(lambda rows: limits(rows)[-1:] == stepper.made[-1:])
    stepper.cgroup.remove()

    def has_ended(rows):
        return any((row["event"], row["name"]) == ("exit", "web") for row in rows)

    for poller, first in pollers:
        assert limits(poller.await_rows(has_ended)) == stepper.made[first:]
    for tail, first in tails:
        wait_until(lambda: has_ended(tail.rows()), f"the exit in {tail.lines[-3:]}")
        assert limits(tail.rows()) == stepper.made[first:]
        assert not [line for line in tail.lines if "tail:" in line]

    cgroups.child("web").work("ready sleep").ready()
    pollers[1][0].await_rows(lambda rows: "start" in [row["event"] for row in rows])


def test_poll_is_as_for_the_kernels_pressure_files(bed, cgroups, daemon):
    web, other = (Stepper(daemon, cgroups.child(name), name) for name in ("web", "other"))
    value = os.open(daemon.mount / "containers/web/uptime", os.O_RDONLY)
    bed.defer(os.close, value)
    assert select.select([value], [value], [value], 0) == ([value], [value], [])

    follower = Follower(bed, daemon.mount / "containers/web/events")
    assert follower.has_more(), "nothing has been read"
    os.read(follower.fd, 10)
    assert follower.has_more(), "some is left"
    os.lseek(follower.fd, 0, os.SEEK_SET)
    follower.read()
    assert select.select([follower.fd], [], [follower.fd], 0) == ([follower.fd], [], [])
    other.step()
    await_event(daemon, "other", "limit")
    assert not follower.has_more()

    with select.epoll() as edges:
        edges.register(follower.fd, select.EPOLLPRI | select.EPOLLET)
        for replace in (lambda: None, lambda: None, daemon.kill_worker):
            replace()
            assert edges.poll(0) == []
            web.step()
            assert edges.poll(15 * SLOWDOWN) == [(follower.fd, select.EPOLLPRI)]
            assert follower.has_more() and follower.has_more(), "it lasts until the read"
            assert limits(follower.read()) == web.made
    assert daemon.status()["event_pollers"] == 1


def test_a_reader_can_go_back_to_what_was_let_go(bed, cgroups, daemon):
    stepper = Stepper(daemon, cgroups.child("web"), "web")
    path = daemon.mount / "containers/web/events"
    follower = Follower(bed, path)
    for _ in range(3):
        stepper.step()
        follower.await_rows(lambda rows: limits(rows) == stepper.made)
        whole = follower.text.encode()
        assert os.fstat(follower.fd).st_size == len(whole)
        assert os.pread(follower.fd, 50, 70) == whole[70:120]
        assert os.pread(follower.fd, 1 << 20, 0) == whole
    assert run("tac", path).stdout.splitlines()[::-1] == follower.text.splitlines()

    archive = bed.folder() / "events.tar"
    run("tar", "-cf", archive, "-C", path.parent, "uptime", "events")
    with tarfile.open(archive) as opened:
        assert opened.extractfile("events").read() == whole


def test_going_back_fails_once_the_rows_would_differ(bed, cgroups, daemon):
    """A confined reader may know nothing of a container that has gone, even its own."""
    own = runtime_container(cgroups, 1)
    reader = Script(bed, """
        import select
        file, waiting = os.open(sys.argv[1], os.O_RDONLY), select.poll()
        waiting.register(file, select.POLLPRI)
        seen = b""
        while b"start" not in seen:
            waiting.poll()
            seen += os.read(file, 4096)
        os.read(file, 4096)
        say("ready")
        input()
        say([attempt(lambda at: os.pread(file, 4096, at).decode(), at) for at in (60, 0)])
    """, daemon.mount / "events", cgroup=own)
    assert reader.hear() == "ready"
    cgroups.child("elsewhere").add(reader.pid)
    own.remove()
    wait_until(lambda: f"{1:012x}" not in daemon.list("containers"))
    later, whole = reader.resume().hear()
    assert later == errno.errorcode[errno.ESTALE] and parse_table(whole) == []


def test_followers_hold_nothing_that_they_have_read(bed, cgroups, daemon):
    """Together they read more than one thread may hold. A long name makes long rows."""
    name = "w" * 240
    stepper = Stepper(daemon, cgroups.child(name), name)
    path = daemon.mount / "containers" / name / "events"
    stepper.step_seen(Follower(bed, path), 260)
    followers = [Follower(bed, path) for _ in range((62 << 20) // len(path.read_bytes()))]
    for follower in followers:
        while os.read(follower.fd, 1 << 20):
            continue
    assert daemon.status()["open_file_refusals"] == 0
    stepper.step()
    for follower in followers:
        wait_until(lambda: f" to {stepper.made[-1]}\n".encode() in os.read(follower.fd, 65536))


def test_a_frozen_disk_stops_no_follower(bed, cgroups):
    disk = bed.loop_device().mount()
    daemon = bed.daemon(state_dir=disk / "state")
    stepper = Stepper(daemon, cgroups.child("web"), "web")
    follower = Follower(bed, daemon.mount / "events")
    with frozen(disk):
        for replace in (lambda: None, daemon.kill_worker):
            follower.read()
            replace()
            stepper.step()
            follower.await_rows(lambda rows: limits(rows) == stepper.made)
            wait_until(lambda: "stalled" in daemon.status()["store"], "the stall")
        assert limits(events(daemon)) == stepper.made
    wait_until(lambda: daemon.status()["store"] == "ok")
    assert [row["event"] for row in events(daemon, ".", "web")] == ["start", "limit", "limit"]


def test_the_manuals_alerting_script(bed, cgroups, daemon):
    page = (SOURCE / "man/profilefs.5").read_text()
    script = re.search(r"\.SS Following\n.*?\.EX\n(.*?)\.EE", page, re.S)[1].replace("\\-", "-")
    assert len(script.splitlines()) == 3
    tools = bed.folder()
    (tools / "mail").write_text('#!/bin/sh\necho "$* <- $(cat)"\n')
    (tools / "mail").chmod(0o755)
    run_once(daemon, cgroups.child("before"), "before", 1)
    shell = bed.spawn("sh", "-c", script.replace("/profile/", f"{daemon.mount}/"),
                      env={"PATH": f"{tools}:{os.environ['PATH']}"})
    mails = Output(shell)
    wait_until(lambda: any("nanosleep" in Path(f"/proc/{pid}/wchan").read_text() for pid in Path(
        f"/proc/{shell.pid}/task/{shell.pid}/children").read_text().split()), "tail's sleep")

    run_once(daemon, cgroups.child("good"), "good")
    stuck = cgroups.child("stuck")
    stuck.work("ready sleep").ready()
    stuck.freeze()
    mail = re.compile(r"-s stuck: finding root <- \d{4}-\S+Z frozen: \w")
    wait_until(lambda: any(map(mail.match, mails.lines)), "the mail")
    assert not [line for line in mails.lines if re.match(r"-s \w+: (start|exit|freeze) ", line)]
