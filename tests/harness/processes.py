"""Starting processes in a cgroup, on chosen CPUs or as another user, and reading their counters."""

import collections
import contextlib
import os
import select
import signal
import subprocess
from pathlib import Path

from .environment import BUILD, SLOWDOWN

Schedstat = collections.namedtuple("Schedstat", "run_ns wait_ns slices")


def _reachable(command, user):
    """Another user may be unable to walk to the build folder, but can run ./NAME from within."""
    if user is None or not command[0].startswith(f"{BUILD}/"):
        return command, None
    return [f"./{Path(command[0]).name}", *command[1:]], Path(command[0]).parent


class Process(subprocess.Popen):
    """A Popen, in text mode unless text=False, that leads a session of its own.

    It is in `cgroup`, on `cpus` and running as the UID `user` from its first instruction.
    """

    def __init__(self, *command, cgroup=None, cpus=None, user=None, **options):
        command = [part if isinstance(part, bytes) else str(part) for part in command]
        command, folder = _reachable([os.fsdecode(part) for part in command], user)
        entries = cgroup.entry_files() if cgroup else []

        def enter():
            signal.signal(signal.SIGINT, signal.SIG_DFL)  # a shell's background jobs ignore it
            for entry in entries:
                descriptor = os.open(entry, os.O_WRONLY)
                os.write(descriptor, b"0")
                os.close(descriptor)
            if cpus is not None:
                os.sched_setaffinity(0, [cpus] if isinstance(cpus, int) else cpus)
            if user is not None:
                os.setgroups([])
                os.setgid(user)
                os.setuid(user)

        options = {"stdin": subprocess.DEVNULL, "text": True, "cwd": folder, **options}
        if options["text"]:
            options.setdefault("errors", "surrogateescape")
        super().__init__(command, preexec_fn=enter, start_new_session=True, **options)

    def read_line(self, timeout=20):
        """The next line of its output. Nothing is read ahead, so communicate() gets the rest."""
        line = b""
        poller = select.poll()
        poller.register(self.stdout, select.POLLIN)
        while not line.endswith(b"\n"):
            assert poller.poll(timeout * SLOWDOWN * 1000), f"{self.args} printed only {line!r}"
            byte = os.read(self.stdout.fileno(), 1)
            assert byte, f"{self.args} closed its output after {line!r}"
            line += byte
        return os.fsdecode(line[:-1])

    def ready(self):
        """Waits for the line that work's `ready` step prints."""
        assert self.read_line() == "ready"
        return self

    def kill_group(self):
        if self.returncode is None:  # once it is reaped, its ID may be another's
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)

    def end(self):
        """Kills it and its process group."""
        self.kill_group()
        self.wait(20 * SLOWDOWN)
        for stream in filter(None, (self.stdin, self.stdout, self.stderr)):
            with contextlib.suppress(OSError):
                stream.close()


def run(*command, check=True, timeout=60, input=None, **options):
    """Runs a Process to its end, and returns a CompletedProcess with its output."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    if input is not None:
        pipes["stdin"] = subprocess.PIPE
    process = Process(*command, **{**pipes, **options})
    try:
        output, errors = process.communicate(input, timeout * SLOWDOWN)
    finally:
        process.end()
    assert not check or process.returncode == 0, \
        f"{process.args} gave {process.returncode}: {errors or output}"
    return subprocess.CompletedProcess(process.args, process.returncode, output, errors)


def open_files(pid):
    """Where each path in /proc/PID/fd leads. One that is closed meanwhile is left out."""
    found = {}
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            found[link] = os.readlink(link)
    return found


def schedstat(*pids):
    """The kernel's scheduler counters, summed over the live threads of these processes."""
    rows = [[int(field) for field in path.read_text().split()]
            for pid in pids for path in Path(f"/proc/{pid}/task").glob("*/schedstat")]
    return Schedstat(*(sum(row[column] for row in rows) for column in range(3)))
