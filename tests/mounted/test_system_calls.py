"""The C library makes other system calls on each architecture, and all must mean the same."""

import json
import sys

import pytest

from harness import wait_until
from harness.disks import frozen

# A process for each call, which waits until the file system is thawed.
CALLERS = """
import json, os
calls = {"rename": lambda: os.rename("a", "b"), "unlink": lambda: os.unlink("c"),
         "link": lambda: os.link("d", "e"), "symlink": lambda: os.symlink("d", "f"),
         "mkdir": lambda: os.mkdir("g"), "rmdir": lambda: os.rmdir("lost+found"),
         "mknod": lambda: os.mkfifo("h"), "open": lambda: os.open("i", os.O_CREAT),
         "chmod": lambda: os.chmod("d", 0), "chown": lambda: os.chown("d", 1, 1),
         "utime": lambda: os.utime("d"), "truncate": lambda: os.truncate("d", 1)}
print(json.dumps({name: os.fork() or os._exit(call() or 0) for name, call in calls.items()}))
"""


@pytest.mark.root
def test_a_change_to_a_frozen_file_system_waits_for_the_disk(bed, cgroups, daemon):
    if daemon.status()["bpf"] != "on":
        pytest.skip("needs BPF")
    disk = bed.loop_device().mount()
    for name in "acd":
        (disk / name).touch()

    def state_of(pid):
        """The first in which it has waited for a second."""
        rows = daemon.rows(f"tasks/{pid}/blocked", "state")
        return next((state for state in ("disk", "other", "lock", "idle", "sleep")
                     if rows[state]["total_ms"] > 1000), None)

    with frozen(disk):
        parent = cgroups.child("a").spawn(sys.executable, "-uc", CALLERS, cwd=disk)
        pids = json.loads(parent.read_line())
        states = {name: wait_until(lambda: state_of(pid)) for name, pid in pids.items()}
    assert states == dict.fromkeys(pids, "disk")
