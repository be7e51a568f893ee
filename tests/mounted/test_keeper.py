"""A keeper holds the mount between two daemons. tests/beds has the same under Kubernetes."""

import errno
import os
import shutil
import signal
import socket
import subprocess

import pytest

from harness import BUILD, NOBODY, run, wait_until
from harness.daemon import another_build
from harness.mounts import detach, is_mounted
from harness.readers import SteadyReaders

pytestmark = pytest.mark.root

ASK = """
import contextlib, socket, sys
caller, answer = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET), b""
caller.connect(sys.argv[1])
with contextlib.suppress(ConnectionError):
    caller.send(b"get")
    answer = caller.recv(99)
print("answered" if answer else "dropped")
"""


def start_keeper(bed, path):
    before = path.exists() and path.stat().st_ino
    keeper = bed.spawn(BUILD / "profilefs", "--keep", "--keeper", path, stderr=subprocess.PIPE)
    wait_until(lambda: path.stat().st_ino != before, "the keeper to listen")
    return keeper


def stop(process):
    process.terminate()
    assert process.wait(20) == 0


def wait_kept(daemon, state="on"):
    wait_until(lambda: daemon.status()["keeper"].startswith(state), f"the keeper to be {state}")


@pytest.fixture
def path(bed):
    return bed.folder() / "keeper/socket"


def test_readers_go_on_while_daemons_and_keepers_are_replaced(bed, cgroups, path):
    program = bed.folder() / "profilefs"
    shutil.copy(BUILD / "profilefs", program)
    daemon = bed.daemon(keeper=path, program=program)
    wait_kept(daemon, "off: No such file")
    keeper = start_keeper(bed, path)
    wait_kept(daemon)
    readers = SteadyReaders.on_host(cgroups, daemon.mount, resets=1)
    device = daemon.mount.stat().st_dev

    stop(daemon.process)
    daemon.start()
    daemon.process.send_signal(signal.SIGKILL)
    daemon.process.wait()
    daemon.start()

    stop(keeper)
    wait_kept(daemon, "off")
    keeper = start_keeper(bed, path)
    wait_kept(daemon)

    # Both at once, and to another build.
    stop(daemon.process)
    program.with_suffix(".new").write_bytes(another_build(program))
    program.with_suffix(".new").chmod(0o755)
    program.with_suffix(".new").rename(program)
    start_keeper(bed, path)
    assert "another keeper has taken over" in keeper.stderr.readline()
    stop(keeper)
    daemon.start()

    assert daemon.mount.stat().st_dev == device
    readers.finish(may_fail=0 if daemon.status()["crash_recovery"] == "resend" else 1)


def test_a_keeper_takes_its_place_back_when_its_successor_dies(bed, path):
    start_keeper(bed, path)
    daemon = bed.daemon(keeper=path, no_bpf=True)
    device = daemon.mount.stat().st_dev
    successor = start_keeper(bed, path)
    its_socket = path.stat().st_ino
    successor.kill()
    wait_until(lambda: path.stat().st_ino != its_socket, "the first keeper to listen")
    stop(daemon.process)
    assert daemon.start().mount.stat().st_dev == device


def test_the_last_to_stop_unmounts(bed, path):
    keeper = start_keeper(bed, path)
    daemon = bed.daemon(keeper=path, no_bpf=True)
    stop(daemon.process)
    assert is_mounted(daemon.mount)
    stop(keeper)
    assert not is_mounted(daemon.mount)

    stop(daemon.start().process)
    assert not is_mounted(daemon.mount)


def test_an_unmount_ends_the_binds(bed, path):
    start_keeper(bed, path)
    daemon = bed.daemon(keeper=path, no_bpf=True)
    bind = bed.folder()
    run("mount", "--bind", daemon.mount / "self", bind)
    detach(daemon.mount)
    assert daemon.process.wait(20) == 0
    assert os.strerror(errno.ENOTCONN) in run("cat", bind / "info", check=False, timeout=10).stderr


def test_a_bad_start_or_a_stray_caller_costs_no_mount(bed, path):
    start_keeper(bed, path)
    daemon = bed.daemon(keeper=path, no_bpf=True)
    device = daemon.mount.stat().st_dev
    assert "another profilefs uses the keeper" in run(*daemon.command(), check=False).stderr
    stop(daemon.process)
    assert run(*daemon.command(), "--window=0", check=False).returncode == 2

    for words in [], [b"what"], [b"x" * 5000], [b"put"], [b"put", b"daemon-fuse"], [b"get"]:
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as caller:
            caller.connect(str(path))
            for word in words:
                caller.send(word)
    assert path.stat().st_mode & 0o777 == 0o600
    path.parent.chmod(0o755)
    path.chmod(0o666)
    assert run("/usr/bin/python3", "-c", ASK, path).stdout == "answered\n"
    assert run("/usr/bin/python3", "-c", ASK, path, user=NOBODY).stdout == "dropped\n"
    assert daemon.start().mount.stat().st_dev == device


def test_a_keeper_needs_a_place_for_its_socket(bed):
    file = bed.folder() / "file"
    file.write_text("precious")
    for arguments, cause in [([], "--keep needs --keeper"), (["--keeper", file], "cannot listen"),
                             (["--keeper", f"{file}{'x' * 100}"], "the path is longer")]:
        assert cause in run(BUILD / "profilefs", "--keep", *arguments, check=False).stderr
    assert file.read_text() == "precious"
