"""A user's own cgroups, a daemon that falls behind, and children of known lifetimes."""

import contextlib
import os
import signal
import subprocess
import sys

from .environment import WORK

# For each line of its input, runs a child that sleeps for so long, and prints its life in ms.
_PARENT = """
import os, sys, time
print("ready", flush=True)
for line in sys.stdin:
    began = time.monotonic()
    os.waitpid(os.posix_spawn(sys.argv[1], ["work", "sleep", line.strip()], {}), 0)
    print((time.monotonic() - began) * 1000, flush=True)
"""


def owned_child(parent, name, user):
    """Makes a cgroup that is the user's before any process is in it."""
    cgroup = parent.child(name)
    for folder in cgroup.directories:
        for path in (folder, *folder.iterdir()):
            os.chown(path, user, user)
    return cgroup


@contextlib.contextmanager
def stopped(daemon):
    """The supervisor too, which would replace a silent worker, and may still do so afterwards."""
    daemon.expect_worker_changes()
    worker = daemon.worker_pid()
    with contextlib.ExitStack() as stack:
        for pid in (daemon.pid, worker):
            os.kill(pid, signal.SIGSTOP)
            stack.callback(os.kill, pid, signal.SIGCONT)
        yield worker


class Parent:
    def __init__(self, cgroup, **options):
        self.process = cgroup.spawn(sys.executable, "-c", _PARENT, WORK, stdin=subprocess.PIPE,
                                    **options).ready()
        self.pid = self.process.pid
        self.lives_ms = []

    def end_child(self, seconds):
        print(seconds, file=self.process.stdin, flush=True)
        self.lives_ms.append(float(self.process.read_line()))


def with_procfs(options):
    """A command prefix. It needs root, so a reader changes its user after it."""
    script = f'mount --make-private /proc && mount -t proc -o {options} proc /proc && exec "$@"'
    return ["unshare", "--mount", "--propagation", "unchanged", "sh", "-c", script, "-"]


def as_user(user, groups="--clear-groups"):
    return ["setpriv", f"--reuid={user}", f"--regid={user}", groups]
