"""Who may sample, what they share, and how a sampling ends."""

import errno
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from harness import NOBODY, SLOWDOWN, need_program, open_files, run, wait_until, workload
from harness.stacks import FILES, Folded, Sampling, helpers_of, listed
from harness.tenants import owned_child


@pytest.fixture
def napping(cgroups, daemon):
    cgroup = listed(cgroups.child("a"), daemon)
    cgroup.process = cgroup.spawn(workload("callers"), "nap", "stuck").ready()
    return cgroup


def start_reader(bed, subject, seconds=300, name="blocked.folded", **options):
    return bed.spawn("cat", subject / "stacks" / str(seconds) / name, stderr=subprocess.PIPE,
                     **options)


def await_waiting(*readers):
    def is_in_open(reader):
        return "request_wait_answer" in Path(f"/proc/{reader.pid}/stack").read_text() and \
            "fuse_open" in Path(f"/proc/{reader.pid}/stack").read_text()
    wait_until(lambda: all(map(is_in_open, readers)), "the readers to wait in open")


def await_no_sampling(daemon):
    wait_until(lambda: daemon.status()["stack_samplings"] == 0 and not helpers_of(daemon),
               "the sampling to end", timeout=3)


def test_only_an_open_samples(daemon, napping):
    subject = napping.subject
    assert os.listdir(subject / "stacks") == [] and "stacks" in os.listdir(daemon.mount / "self")
    assert sorted(os.listdir(subject / "stacks/300")) == sorted(FILES)
    assert all((subject / "stacks/300" / name).stat().st_size for name in FILES)
    for name in "0", "301", "010", "1.5", "-1", "ten", "1/summary":
        assert not (subject / "stacks" / name).exists()
    with pytest.raises(PermissionError):
        open(subject / "stacks/1/cpu.folded", "w")
    assert "stacks" not in daemon.list("cluster") + daemon.list()
    assert daemon.status()["stack_samplings"] == 0 and not helpers_of(daemon)


def test_without_bpf_it_says_so(bed):
    daemon = bed.daemon(no_bpf=True)
    assert daemon.status()["stacks"] == "off: it needs BPF"
    with pytest.raises(OSError, match=os.strerror(errno.ENODATA)):
        daemon.read("node/stacks/1/cpu.folded")


@pytest.mark.tsan
def test_readers_share_a_sampler_and_each_gets_its_own_time(bed, daemon, napping):
    endless = [start_reader(bed, napping.subject, name=name) for name in FILES * 10]
    await_waiting(*endless)
    sampler = wait_until(lambda: helpers_of(daemon))
    short, long = (start_reader(bed, napping.subject, seconds) for seconds in (1, 2))
    for reader, seconds in (short, 1), (long, 2):
        assert daemon.table("containers/a/blocked") and daemon.read("containers/a/summary")
        assert helpers_of(daemon) == sampler
        stuck_us = Folded(reader.communicate(timeout=20)[0]).us("wait_for_ever")
        assert seconds * 1e6 * 0.95 < stuck_us < seconds * 1e6 + 500000
    assert all(reader.poll() is None for reader in endless)


@pytest.mark.guest_6_1
def test_ctrl_c_ends_the_reader_and_leaves_nothing(bed, daemon, napping):
    reader = start_reader(bed, napping.subject)
    parsers = wait_until(lambda: helpers_of(daemon, "profilefs-parser"), "a parser")
    programs = [line.split()[1] for link in open_files(helpers_of(daemon)[0])
                for line in Path(str(link).replace("/fd/", "/fdinfo/")).read_text().splitlines()
                if line.startswith("prog_id:")]
    reader.send_signal(signal.SIGINT)
    assert reader.wait(timeout=5) == -signal.SIGINT
    await_no_sampling(daemon)
    assert not any(Path(f"/proc/{pid}").exists() for pid in parsers)
    assert programs
    wait_until(lambda: all(run(need_program("bpftool"), "prog", "show", "id", program,
                               check=False).returncode for program in programs), "them to unload")


def test_a_program_waits_once_whatever_it_does_with_the_file(bed, daemon, napping):
    """Its timer interrupts the open again and again, and Python then opens again."""
    script = """if True:
        import os, signal, sys
        signal.signal(signal.SIGALRM, lambda *_: None)
        signal.setitimer(signal.ITIMER_REAL, 0.05, 0.05)
        os.stat(sys.argv[1])
        with open(sys.argv[1], "rb", 0) as file:
            size, first = os.fstat(file.fileno()).st_size, file.read()
            assert size == len(first) == file.seek(0, os.SEEK_END)
            assert os.pread(file.fileno(), size, 0) == first
        assert os.stat(sys.argv[1]) and open(sys.argv[1], "rb").read() == first
        signal.setitimer(signal.ITIMER_REAL, 0)
        print(first.decode(), end="")"""
    path = napping.subject / "stacks/1/blocked.folded"
    first = run(sys.executable, "-c", script, path).stdout
    assert Folded(first).us("wait_for_ever") > 900000
    assert run("cat", path).stdout != first, "another process is given a new sampling"


def test_owners_see_their_own_without_the_kernel(bed, cgroups, daemon, napping):
    own = owned_child(cgroups, "home", NOBODY).child("own")
    process = own.spawn(workload("callers"), "stuck", user=NOBODY).ready()
    daemon.wait_listed("home-own")
    guest = napping.spawn(workload("callers"), "contend", user=NOBODY).ready()
    readers = [start_reader(bed, subject, 1, user=NOBODY)
               for subject in (daemon.mount / "containers/home-own",
                               daemon.mount / f"tasks/{process.pid}")]
    for subject in napping.subject, daemon.mount / f"tasks/{napping.process.pid}", \
            daemon.mount / "node", daemon.mount / "self":
        assert "Permission denied" in start_reader(bed, subject, user=NOBODY).communicate()[1]
    for reader in readers:
        output, errors = reader.communicate()
        assert not errors and Folded(output).us(
            r";wait_for_ever;pthread_mutex_lock;__lll_lock_wait;\[lock\]$") > 950000

    await_no_sampling(daemon)
    inside = Sampling(bed, daemon.mount / "self", user=NOBODY, cgroup=napping).blocked
    assert inside.us("deposit") and not inside.us(r"wait_for_ever|nap|_\[k\]"), "root's process"
    guest.end()


@pytest.mark.guest_6_1
def test_a_process_that_shuts_its_user_out_is_not_sampled_for_that_user(bed, daemon, napping):
    """By executing a set-group-ID program, after the open has been allowed."""
    program = Path(shutil.copy(workload("callers"), bed.folder() / "guarded"))
    program.chmod(0o2755)
    script = f"echo ready; read line; {workload('callers')} nap for=200; exec {program} nap"
    shell = napping.spawn("sh", "-c", script, user=NOBODY, stdin=subprocess.PIPE).ready()
    readers = [bed.spawn("sh", "-c", "{ echo ready; read line; cat <&3; } 3<$0",
                         daemon.mount / subject / "stacks/until-read/blocked.folded", user=NOBODY,
                         stdin=subprocess.PIPE, cgroup=napping).ready()
               for subject in ("self", f"tasks/{shell.pid}")]
    shell.stdin.close()
    wait_until(lambda: Path(f"/proc/{shell.pid}/comm").read_text() == "guarded\n")
    assert Sampling(bed, napping.subject).blocked.us("^guarded;.*;nap;")
    for reader in readers:
        blocked = Folded(reader.communicate("\n", timeout=20 * SLOWDOWN)[0])
        assert blocked.us(r"^sh;.*\[child\]$") and not blocked.us("^guarded;")


def test_a_stuck_thread_appears_among_many_short_waits(bed, napping):
    """They make the period longer than the sampling."""
    napping.spawn(workload("callers"), *["doze"] * 300).ready()
    assert Sampling(bed, napping.subject).blocked.us(";wait_for_ever;") > 950000


def test_the_node_has_what_is_in_containers_and_what_is_not(bed, daemon, napping):
    other = bed.spawn(workload("callers"), "signal").ready()
    sampling = Sampling(bed, daemon.mount / "node")
    other.end()
    assert sampling.cpu.us(";on_signal;burn") and sampling.blocked.us(";wait_for_ever;")


def test_each_owner_has_a_limit(bed, cgroups, daemon, napping):
    tasks = [daemon.mount / f"tasks/{bed.work('ready sleep', user=NOBODY).ready().pid}"
             for _ in range(3)]
    readers = [start_reader(bed, task, user=NOBODY) for task in tasks[:2]]
    wait_until(lambda: len(helpers_of(daemon)) == 2)
    refusal = os.strerror(errno.EAGAIN)
    assert refusal in start_reader(bed, tasks[2], user=NOBODY).communicate()[1]
    more = [start_reader(bed, tasks[0], seconds, user=NOBODY) for seconds in range(100, 115)]
    wait_until(lambda: daemon.status()["stack_refusals"] == 2)
    assert Sampling(bed, napping.subject).blocked, "root is not held to it"
    assert sum(reader.poll() is not None for reader in more) == 1

    for reader in readers + more:
        reader.end()
    await_no_sampling(daemon)
    wait_until(lambda: start_reader(bed, tasks[2], 1, user=NOBODY).wait() == 0)


def test_a_sampling_starts_over_with_a_new_worker_and_fails_with_its_sampler(bed, daemon, napping):
    reader = start_reader(bed, napping.subject, 1)
    old = wait_until(lambda: helpers_of(daemon))
    with open(napping.subject / "stacks/until-read/cpu.folded") as unread:
        daemon.reload()
        with pytest.raises(OSError, match=os.strerror(errno.EIO)):
            unread.read()
    output, errors = reader.communicate(timeout=20)
    assert Folded(output).us("wait_for_ever") or os.strerror(errno.ECONNABORTED) in errors
    assert not Path(f"/proc/{old[0]}").exists()

    await_no_sampling(daemon)
    reader = start_reader(bed, napping.subject)
    os.kill(wait_until(lambda: helpers_of(daemon))[0], signal.SIGKILL)
    assert os.strerror(errno.EIO) in reader.communicate(timeout=20)[1]
    assert daemon.status()["stacks"] == "failed: the sampler has ended"
