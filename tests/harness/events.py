"""Readers of `events`, and a cheap way to make some."""

import os
import select
import threading

from .environment import SLOWDOWN
from .formats import parse_table
from .waiting import wait_until

HEADER = "time severity event name message\n"


def events(daemon, folder=".", name=None, *kinds):
    """Other tests' OOM kills are the node's events too, so most tests name their container."""
    return [row for row in daemon.table(f"{folder}/events")
            if name in (None, row["name"]) and (not kinds or row["event"] in kinds)]


def await_event(daemon, name, kind, count=1, folder="."):
    """Gives the rows of that kind."""
    return wait_until(lambda: len(rows := events(daemon, folder, name, kind)) >= count and rows,
                      f"{count} {kind} of {name} in {folder}")


def limits(rows, name=None):
    """The numbers that Stepper has set, in the order of the rows."""
    return [int(row["message"].split(" to ")[1].split()[0]) for row in rows
            if row["message"].startswith("pids_limit: ") and name in (None, row["name"])]


class Follower:
    """An open file that is read whenever poll says that there is more."""

    def __init__(self, bed, path, from_end=False):
        self.fd = os.open(path, os.O_RDONLY)
        bed.defer(os.close, self.fd)
        self.text = HEADER if from_end else ""
        self._poll = select.poll()
        self._poll.register(self.fd, select.POLLPRI)
        if from_end:
            os.lseek(self.fd, 0, os.SEEK_END)

    def has_more(self, seconds=0):
        return bool(self._poll.poll(seconds * 1000))

    def read(self):
        """To the end. Gives all the rows so far."""
        while piece := os.read(self.fd, 65536):
            self.text += piece.decode()
        return parse_table(self.text)

    def await_rows(self, condition, seconds=15):
        """It reads only when it is woken, so a wake-up that is lost fails it."""
        rows = parse_table(self.text) if self.text else []
        while not condition(rows):
            assert self.has_more(seconds * SLOWDOWN), f"not woken after {rows[-3:]}"
            rows = self.read()
        return rows


class Output:
    """Collects what a command prints."""

    def __init__(self, process):
        self.lines = []
        threading.Thread(target=lambda: self.lines.extend(process.stdout), daemon=True).start()

    def rows(self):
        return parse_table(HEADER + "".join(line for line in self.lines
                                            if not line.startswith("time ")))


class Stepper:
    """A running container whose limit on processes rises by one at each step, from 100."""

    def __init__(self, daemon, cgroup, name):
        self.cgroup, self.name, self.made = cgroup, name, []
        cgroup.work("ready sleep").ready()
        await_event(daemon, name, "start")

    def step(self):
        self.made.append(100 + len(self.made))
        self.cgroup.write("pids.max", self.made[-1])

    def step_seen(self, follower, count=1):
        """Each is awaited, since changes that come together are one event."""
        for _ in range(count):
            self.step()
            wanted = f" to {self.made[-1]}".encode()
            wait_until(lambda: wanted in os.read(follower.fd, 65536), "a step", interval=0.0005)
