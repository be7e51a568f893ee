"""The mount and its binds outlive a worker's death, a reload and an upgrade."""

import collections
import contextlib
import errno
import os
import re
import select
import shutil
import signal
import time
from pathlib import Path

import pytest

from harness import BUILD, IN_GUEST, SANITIZED, SLOWDOWN, open_files, run, wait_until, watchdog
from harness.readers import SteadyReaders

pytestmark = pytest.mark.root

KERNEL = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))
CRASH = signal.SIGALRM  # fatal, with no core file and no sanitizer's report

# A worker, to its supervisor. Each of BPF's maps and programs would be a report too.
SLOW_TO_REPORT = {"delays": {"DELAY_ONLY": "sendmsg", "DELAY_MS": "100"}, "no_bpf": True}


def children(pid):
    stats = []
    for path in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            stats.append((int(path.parent.name), path.read_bytes().rpartition(b")")[2].split()))
    return [child for child, fields in stats if int(fields[1]) == pid and fields[0] != b"Z"]


def outcome_of(daemon, number):
    """Sends the supervisor a signal, and returns what `status` says came of it."""
    daemon.expect_worker_changes()
    before = daemon.status()["reloads"]
    os.kill(daemon.pid, number)
    wait_until(lambda: daemon.status()["reloads"] > before, "the reload", timeout=30)
    return daemon.status()["last_reload"]


def install(path, content):
    """Replaces a program as a package manager does."""
    new = path.with_suffix(".new")
    new.write_bytes(content)
    new.chmod(0o755)
    new.rename(path)


def is_chunk(link):
    """The tracer's pools are mappable arrays, which are added as the machine gains threads."""
    info = Path(str(link).replace("/fd/", "/fdinfo/")).read_text()
    return "map_flags:\t0x400\n" in info and "max_entries:\t1\n" not in info


def held_files(pid):
    """By kind. What it opens for a moment, as to look at its worker, is gone at a second look."""
    def look():
        return collections.Counter(re.sub(r"\[\d+]", "", name)
                                   for link, name in open_files(pid).items() if not is_chunk(link))

    def steady():
        first = look()
        time.sleep(0.03 * SLOWDOWN)
        return look() == first and first

    return wait_until(steady, "its descriptors to stay the same")


def runs(pid, program):
    return os.path.samefile(f"/proc/{pid}/exe", program)


@pytest.fixture
def program(bed):
    return Path(shutil.copy(BUILD / "profilefs", bed.folder()))


@pytest.fixture
def config(bed):
    path = bed.folder() / "profilefs.conf"
    path.write_text("node-name = first\n")
    return path


@pytest.mark.guest_6_1
@pytest.mark.timeout(240)
def test_a_container_reads_through_many_kills(daemon, podman):
    kills = 20 if IN_GUEST else 100  # an emulated worker takes a second to start
    resends = daemon.status()["crash_recovery"] == "resend"
    assert resends or KERNEL < (6, 9)
    readers = SteadyReaders.in_container(podman, daemon.mount)
    for _ in range(kills):
        daemon.kill_worker()
        time.sleep(0.02 * SLOWDOWN)  # so that a read does not span one outage after another

    assert readers.finish(may_fail=0 if resends else kills) < (5 if SANITIZED else 1) * SLOWDOWN
    status = daemon.status()
    assert (status["pid"], status["worker_restarts"]) == (daemon.pid, kills)
    assert "signal 9" in status["last_worker_failure"]
    assert children(daemon.pid) == [status["worker_pid"]]


@pytest.mark.skipif(KERNEL < (6, 9), reason="an older kernel fails the reads in flight")
def test_a_read_that_a_dying_worker_takes_is_sent_again(bed, daemon):
    """Even after a fork, which has the kernel take away the worker's right to write its pages."""
    daemon.expect_worker_changes()
    held = open(daemon.mount / "node/uptime", "rb", buffering=0)
    bed.defer(held.close)
    forking = open(daemon.mount / "node/storage_info", "rb", buffering=0)
    bed.defer(forking.close)
    for _ in range(40):
        worker = daemon.worker_pid()
        os.pread(forking.fileno(), 64, 0)
        os.kill(worker, signal.SIGKILL)
        assert int(os.pread(held.fileno(), 64, 0)) > 0


@pytest.mark.guest_6_1
def test_reloads_and_upgrades_fail_no_read(bed, cgroups, program, config):
    daemon = bed.daemon(program=program, config=config)
    readers = SteadyReaders.on_host(cgroups, daemon.mount)
    held = held_files(daemon.pid)
    for turn in range(2 if IN_GUEST else 5):
        config.write_text(f"node-name = node{turn}\n")
        assert outcome_of(daemon, signal.SIGHUP) == "ok: settings"
        assert daemon.list("nodes") == [f"node{turn}"]

        install(program, program.read_bytes())
        assert not runs(daemon.pid, program)
        assert outcome_of(daemon, signal.SIGUSR2).startswith("ok: upgraded to ")
        assert runs(daemon.pid, program) and runs(daemon.worker_pid(), program)
        assert held_files(daemon.pid) == held

    readers.finish()
    assert daemon.status()["worker_restarts"] == 0
    assert Path(f"/proc/{daemon.pid}/comm").read_text() == "profilefs\n"


def test_an_upgrade_follows_a_moved_link(bed, program):
    link = bed.folder() / "profilefs"
    link.symlink_to(BUILD / "profilefs")
    daemon = bed.daemon(program=link)
    link.unlink()
    link.symlink_to(program)
    assert outcome_of(daemon, signal.SIGUSR2).startswith("ok")
    assert runs(daemon.pid, program)


def test_bad_settings_leave_the_old_serving(bed, cgroups, config, program):
    rules = bed.folder()
    daemon = bed.daemon(config=config, rules=rules, program=program, state_dir=None,
                        start=False)
    good = f"state-dir = {bed.folder()}\nnode-name = first\n"
    config.write_text(good)
    (rules / "site.ini").write_text("[mine]\nvalue = 2\nabove = 1\nmessage = as it was\n")
    worker = daemon.start().worker_pid()
    readers = SteadyReaders.on_host(cgroups, daemon.mount)

    config.write_text(good + "node-name = second\nwindwo = 5\n")
    for number in (signal.SIGHUP, signal.SIGUSR2):
        assert outcome_of(daemon, number) == f"failed: {config}:4: unknown key 'windwo'"
    config.write_text(good)
    (rules / "site.ini").write_text("[mine]\nno such thing\n")
    assert "site.ini:2" in outcome_of(daemon, signal.SIGHUP)
    assert daemon.worker_pid() == worker
    assert "unknown key 'windwo'" in daemon.log()

    # What is on disk now must not keep the next worker from starting.
    config.write_text("nonsense")
    daemon.kill_worker()
    assert daemon.list("nodes") == ["first"]
    assert daemon.rows("node/diagnosis", "rule")["mine"]["message"] == "as it was"
    readers.finish(may_fail=1)

    # Only a reload loads rules.
    (rules / "site.ini").write_text("[mine]\nvalue = 2\nabove = 1\nmessage = new\n")
    daemon.kill_worker()
    assert daemon.rows("node/diagnosis", "rule")["mine"]["message"] == "as it was"
    config.write_text(good)
    assert outcome_of(daemon, signal.SIGHUP).startswith("ok")
    assert daemon.rows("node/diagnosis", "rule")["mine"]["message"] == "new"


def test_a_broken_binary_leaves_the_old_serving(bed, cgroups, program):
    whole = program.read_bytes()
    daemon = bed.daemon(program=program)
    worker = daemon.worker_pid()
    readers = SteadyReaders.on_host(cgroups, daemon.mount)

    for content, cause in [(b"", "Exec format error"), (whole[:20000], "signal|cannot"),
                           (Path("/bin/true").read_bytes(), "not a profilefs"),
                           (Path("/bin/false").read_bytes(), "status 1"),
                           (whole.replace(b"libinih.so", b"libgone.so"), "libgone")]:
        install(program, content)
        assert re.match(f"failed: .*({cause})", outcome_of(daemon, signal.SIGUSR2))
    program.unlink()
    assert "No such file" in outcome_of(daemon, signal.SIGUSR2)
    assert daemon.worker_pid() == worker

    # This one passes its trial, but its worker cannot start: libfuse refuses the path.
    assert whole.count(b"/dev/fd/%d\0") == 1
    old = os.stat(f"/proc/{daemon.pid}/exe").st_ino
    install(program, whole.replace(b"/dev/fd/%d\0", b"/dev/no/%d\0"))
    assert outcome_of(daemon, signal.SIGUSR2) == "failed: cannot make a FUSE session"
    assert os.stat(f"/proc/{daemon.worker_pid()}/exe").st_ino == old

    install(program, whole)
    assert outcome_of(daemon, signal.SIGUSR2).startswith("ok")
    readers.finish()


@pytest.mark.guest_6_1
def test_a_crashing_worker_backs_off_and_holds_no_reader(bed, daemon):
    daemon.expect_worker_changes()
    held = open(daemon.mount / "node/uptime", "rb", buffering=0)
    bed.defer(held.close)

    def crash_until_refused():
        for worker in children(daemon.pid):
            with contextlib.suppress(ProcessLookupError):
                os.kill(worker, CRASH)
        try:
            with watchdog.limit(20, "a read while workers crash"):
                os.pread(held.fileno(), 64, 0)
        except OSError as error:
            return error.errno == errno.EIO
        return False

    wait_until(crash_until_refused, "reads to be refused", timeout=60)
    assert "after a pause" in daemon.log()
    assert wait_until(daemon.status)["worker_restarts"] >= 4
    assert int(os.pread(held.fileno(), 64, 0)) > 0
    assert f"signal {CRASH.value}" in daemon.status()["last_worker_failure"]


def test_a_worker_killed_just_after_its_first_answer_is_replaced(bed):
    daemon = bed.daemon(**SLOW_TO_REPORT)
    daemon.kill_worker()
    assert daemon.status()["worker_restarts"] == 1


def test_a_hung_worker_is_replaced_and_its_reader_answered(bed):
    daemon = bed.daemon(**SLOW_TO_REPORT)
    daemon.expect_worker_changes()
    worker = daemon.worker_pid()
    os.kill(worker, signal.SIGSTOP)
    wait_until(lambda: Path(f"/proc/{worker}/stat").read_text().split()[2] == "T")
    assert int(run("cat", daemon.mount / "node/uptime").stdout) > 0
    status = daemon.status()
    assert status["worker_restarts"] == 1
    assert status["last_worker_failure"] == "the worker stopped taking requests"


def test_a_dead_mount_is_cleared_and_a_live_one_refused(daemon):
    second = run(*daemon.command(), check=False)
    assert second.returncode == 1
    assert second.stderr == f"profilefs: another profilefs is mounted at {daemon.mount}\n"
    assert daemon.status()["pid"] == daemon.pid

    daemon.kill()

    def is_dead():
        with pytest.raises(OSError) as failure:
            daemon.status()
        return failure.value.errno == errno.ENOTCONN

    wait_until(is_dead)
    assert daemon.start().status()["pid"] == daemon.pid
    assert Path("/proc/self/mounts").read_text().count(f" {daemon.mount} ") == 1


def test_the_worker_ends_with_its_supervisor(daemon):
    worker = os.pidfd_open(daemon.worker_pid())
    os.kill(daemon.pid, signal.SIGKILL)
    assert select.select([worker], [], [], 20 * SLOWDOWN)[0]
    os.close(worker)
    daemon.kill()
