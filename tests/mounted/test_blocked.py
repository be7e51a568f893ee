"""blocked: every thread's time is accounted for, and under the right state."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from harness import LAYOUT, Unavailable, need_program, schedstat, wait_until, workload
from harness.folders import with_folders
from scheduling import CPU, at_rest, blocked, timed
from scheduling import aside_fixture, cgroups_fixture, daemon_fixture  # noqa: F401
from waiters import assert_waits_on, peers_fixture  # noqa: F401

SUBJECT = "containers/a"


@pytest.fixture
def group(cgroups):
    return cgroups.child("a")


def waits(group, *arguments, **options):
    return group.spawn(workload("waits"), *arguments, **options)


@pytest.mark.parametrize("source, state", [("connection", "network"), ("pipe", "pipe")])
def test_blocking_read(daemon, group, peers, source, state):
    waits(group, "read", stdin=getattr(peers, source)())
    assert_waits_on(daemon, SUBJECT, state)


@pytest.mark.parametrize("call", ["poll", "select", pytest.param("epoll", marks=pytest.mark.guest)])
@pytest.mark.parametrize("state", ["network", "pipe", "idle"])
def test_a_poll_joins_the_state_of_what_ended_it(daemon, group, peers, call, state):
    watched = [peers.connection(fed=False), peers.pipe(fed=state == "pipe"),
               peers.connection(fed=state == "network"), peers.listener.fileno()]
    waits(group, call, 30 if state == "idle" else -1, *watched, pass_fds=watched)
    assert_waits_on(daemon, SUBJECT, state)


@pytest.mark.parametrize("answer_s", [0.6, 3])
def test_a_late_reader_awaits_the_answer_to_anothers_call(daemon, group, peers, answer_s):
    """As `cat <&3` does in a shell. The shorter wait ends before a window has judged it."""
    near = peers.connection(fed=False)
    os.write(near, b"?")
    time.sleep(0.05)
    reader = group.spawn("head", "-c1", stdin=near)
    wait_until(lambda: Path(f"/proc/{reader.pid}/comm").read_text() == "head\n")
    at_rest(reader.pid)
    time.sleep(answer_s)
    peers.far.sendall(b"!")
    reader.wait()
    wait_until(lambda: blocked(daemon, SUBJECT)["network"] >= answer_s * 950)


def test_curl(daemon, group, peers):
    port = peers.listener.getsockname()[1]
    group.spawn(need_program("curl"), "--silent", "--noproxy", "*", "--output", "/dev/null",
                f"http://127.0.0.1:{port}/")
    peers.serve(greeting=b"HTTP/1.1 200 OK\r\nContent-Length: 1000000\r\n\r\n")
    # curl has a timer at 200 ms, and the poll that it ends is idle.
    wait_until(lambda: blocked(daemon, SUBJECT)["network"] > 250, "curl's timer to pass")
    assert_waits_on(daemon, SUBJECT, "network")


@pytest.mark.parametrize("kind", ["mutex", "flock"])
def test_lock(bed, daemon, group, kind):
    path = bed.folder() / "lock"
    bed.spawn(workload("waits"), f"hold-{kind}", path).ready()
    waits(group, kind, path)
    assert_waits_on(daemon, SUBJECT, "lock")


def test_wait_for_a_child(daemon, group):
    assert_waits_on(daemon, f"tasks/{waits(group, 'child').pid}", "child")


def test_a_shells_wait(daemon, group):
    shell = group.spawn("sh", "-c", "sleep 100 & wait")
    assert_waits_on(daemon, f"tasks/{shell.pid}", "child")


def test_sleep(daemon, group):
    group.spawn("sleep", 100)
    waits(group, "condition", 30)
    assert_waits_on(daemon, SUBJECT, "sleep")


def test_a_wait_for_a_connection_is_idle(daemon, group, peers):
    waits(group, "accept", stdin=peers.listener.fileno())
    assert_waits_on(daemon, SUBJECT, "idle")


@pytest.mark.parametrize("kind", ["fsync", "direct"])
def test_disk(bed, daemon, group, kind):
    device = bed.loop_device()
    path = device.mount() / "file" if kind == "fsync" else device.path
    group.throttle_io(device, riops=50, wiops=50)
    process = waits(group, kind, path)
    bed.defer(process.end)
    assert_waits_on(daemon, SUBJECT, "disk")


def test_an_idle_wait_for_asynchronous_io_is_sleep(daemon, group):
    waits(group, "aio", 30)
    assert_waits_on(daemon, SUBJECT, "sleep")


def test_a_wait_on_a_file_of_the_kernels_is_not_disk(daemon, group):
    """The file of the host name, here a private one, wakes whoever polls it when that is set."""
    script = """if True:
        import os, select, socket, time
        name, changes = open("/proc/sys/kernel/hostname"), select.epoll()
        changes.register(name, select.EPOLLPRI)
        watcher = os.fork()
        while watcher == 0:
            changes.poll()
        print(watcher, flush=True)
        while True:
            time.sleep(0.05)
            socket.sethostname("a")
    """
    process = group.spawn(need_program("unshare"), "--uts", sys.executable, "-c", script)
    assert_waits_on(daemon, f"tasks/{int(process.read_line())}", "other")


def test_memory_thrashing(bed, daemon, group):
    if not os.path.exists("/proc/pressure/memory"):
        raise Unavailable("without PSI the kernel does not mark memory stalls")
    device = bed.loop_device()
    path = device.mount() / "file"
    with open(path, "wb") as file:
        file.write(b"x" * (24 << 20))
        file.flush()
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    process = group.spawn("sh", "-c", 'read _; exec "$0" thrash "$1"', workload("waits"), path,
                          stdin=subprocess.PIPE)
    bed.defer(process.end)
    group.set_memory_limit(16)
    group.throttle_io(device, riops=2000)
    process.stdin.close()
    assert_waits_on(daemon, SUBJECT, "memory", share=0.5)


def test_without_psi_memory_is_missing_and_not_0(bed, cgroups, group):
    hidden = ["unshare", "--mount", "--propagation", "unchanged", "sh", "-ec",
              'mount --make-private /proc; mount -t tmpfs none /proc/pressure; exec "$@"', "sh"]
    daemon = bed.daemon(mount=with_folders(bed, {})["mount"], prefix=hidden,
                        cgroup_root=cgroups.path)
    group.set_quota(0.1)
    group.work("ready spin").ready()
    wait_until(lambda: "cpu_throttled" in daemon.rows(f"{SUBJECT}/diagnosis", "rule"))
    assert daemon.status()["psi"].startswith("off")
    states, gains = blocked(daemon, SUBJECT), daemon.rows(f"{SUBJECT}/whatif", "without")
    assert "disk" in states and "memory" not in states
    assert gains["throttled"]["speedup"] > 2 and gains["memory"]["speedup"] is None


def test_a_stopped_thread_is_other(daemon, group):
    group.work("ready sleep").ready().send_signal(signal.SIGSTOP)
    assert_waits_on(daemon, SUBJECT, "other")


def test_a_frozen_thread_is_other(daemon, group):
    group.work("ready spin").ready()
    group.freeze()
    assert_waits_on(daemon, SUBJECT, "other")


@pytest.mark.guest_6_1
@pytest.mark.parametrize("freezer", ["usual", "unified"])
def test_a_sleeper_is_other_while_it_is_frozen(bed, daemon, group, peers, freezer):
    if freezer == "unified" and LAYOUT != "hybrid":
        pytest.skip("this host has only one freezer")
    path = bed.folder() / "lock"
    bed.spawn(workload("waits"), "hold-mutex", path).ready()
    stuck = {"lock": waits(group, "mutex", path),
             "network": waits(group, "read", stdin=peers.unanswered()),
             "idle": waits(group, "read", stdin=peers.pipe(fed=False))}
    idle = waits(group, "condition", 100000)
    at_rest(idle.pid, *(process.pid for process in stuck.values()))

    if freezer == "usual":
        group.freeze()
    else:
        group.write("cgroup.freeze", 1)
    assert_waits_on(daemon, SUBJECT, "other", share=0.99)
    assert blocked(daemon, f"tasks/{idle.pid}")["lock"] == 0

    waited_us = daemon.keyed(f"{SUBJECT}/latency_stat")["total_us"]
    before = schedstat(*group.pids())
    group.thaw()
    if freezer == "unified":
        group.write("cgroup.freeze", 0)
    for state, process in stuck.items():
        assert_waits_on(daemon, f"tasks/{process.pid}", state)
    assert daemon.keyed(f"{SUBJECT}/latency_stat")["total_us"] - waited_us < \
        (schedstat(*group.pids()).wait_ns - before.wait_ns) / 1000 + 50000


@pytest.mark.guest
def test_states_add_up_to_threads_times_elapsed_time(daemon, group, peers):
    group.set_quota(0.5)
    threaded = group.work("threads 3 ready tick 0.003").ready().ready().ready()
    group.work("threads 2 ready spin", cpus=CPU).ready().ready()
    waits(group, "read", stdin=peers.connection())
    waits(group, "poll", 20, 0, stdin=peers.pipe())

    for subject, threads in ((SUBJECT, 7), (f"tasks/{threaded.pid}", 3)):
        def total():
            rows = daemon.table(f"{subject}/blocked")
            return sum(row["recent_ms"] if row["total_ms"] is None else row["total_ms"]
                       for row in rows)

        first, then, first_slack = timed(total)
        time.sleep(0.7)
        last, now, slack = timed(total)
        assert last - first == pytest.approx(threads * (now - then), abs=threads * (
            0.03 * (now - then) + first_slack + slack))


def test_a_stuck_thread_shows_its_wait_so_far(cgroups, daemon, peers):
    """A wait that ends is recent only for as much of it as lay in the window."""
    start = time.monotonic()
    stuck = waits(cgroups.child("stuck"), "read", stdin=peers.unanswered())
    quiet = peers.connection(fed=False)
    parked = waits(cgroups.child("parked"), "epoll", -1, quiet, pass_fds=[quiet])
    quiet_end = peers.far.fileno()
    polling = cgroups.child("polling")
    poller = polling.spawn(workload("ring"), "aio", "poll", stdin=peers.connection(fed=False))
    at_rest(stuck.pid, parked.pid, poller.pid, polling.work("threads 8 ready sleep").ready().pid)
    time.sleep(5)

    for name, process, state in (("stuck", stuck, "network"), ("parked", parked, "idle")):
        for subject in (f"containers/{name}", f"tasks/{process.pid}"):
            assert 5000 <= blocked(daemon, subject)[state] <= (time.monotonic() - start) * 1000
            wait_until(lambda: 900 < blocked(daemon, subject, "recent_ms")[state] < 2200)
    rows = daemon.rows("containers/polling/blocked", "state")
    assert rows["polling"]["total_ms"] is None and rows["network"]["total_ms"] == 0
    assert rows["polling"]["recent_ms"] == pytest.approx(rows["sleep"]["recent_ms"] / 8, rel=0.03)

    peers.feed(peers.far.fileno())
    peers.feed(quiet_end)
    wait_until(lambda: blocked(daemon, "containers/polling")["network"] >= 5000)
    recent = blocked(daemon, "containers/polling", "recent_ms")
    own = sum(recent.values()) - recent["sleep"]
    assert own == pytest.approx(recent["sleep"] / 8, rel=0.1)
    assert 0 < blocked(daemon, f"tasks/{poller.pid}", "recent_ms")["network"] <= \
        daemon.keyed(f"tasks/{poller.pid}/latency_stat")["window_ms"] + 1000

    # What has been shown as idle stays so, and is not counted again.
    wait_until(lambda: blocked(daemon, "containers/parked")["network"] > 0)
    assert sum(blocked(daemon, "containers/parked").values()) <= (time.monotonic() - start) * 1000


def test_short_lived_children_count_towards_their_container(daemon, group):
    script = 'for _ in $(seq 20); do "$0" burn 0.01 sleep 0.02; done; echo ready; read _'
    start = time.monotonic()
    group.spawn("sh", "-c", script, workload("work"), stdin=subprocess.PIPE).ready()
    spent = blocked(daemon, SUBJECT)
    used_ms = group.cpu_usage_us() / 1000
    assert used_ms > 200 and 0.9 * used_ms <= spent["running"] <= (time.monotonic() - start) * 2000
    assert 400 * 0.8 <= spent["sleep"] <= spent["child"]


@pytest.mark.guest
def test_a_sleeping_process_that_is_moved_leaves_its_past_behind(cgroups, daemon, group):
    origin = cgroups.child("origin")
    process = origin.work("threads 3 burn 0.05 ready sleep").ready().ready().ready()
    at_rest(process.pid)
    start = time.monotonic()
    group.add(process.pid)
    left = blocked(daemon, "containers/origin")

    wait_until(lambda: blocked(daemon, SUBJECT)["sleep"] > 900)
    spent = blocked(daemon, SUBJECT)
    assert sum(spent.values()) == spent["sleep"] <= 3000 * (time.monotonic() - start)
    assert left["running"] >= 120 and blocked(daemon, "containers/origin") == left
    assert blocked(daemon, f"tasks/{process.pid}")["running"] >= left["running"]
