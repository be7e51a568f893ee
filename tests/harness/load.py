"""Cgroups by the thousand, and what they cost the daemon."""

import contextlib
import json
import os
import re
import signal
import time
from pathlib import Path

from .cgroups import HIERARCHIES, Cgroup
from .environment import need_program, workload
from .processes import run
from .waiting import wait_until

_HASH_MAP_TYPES = {1, 5, 9, 10}  # plain, per CPU, LRU, and LRU per CPU


def crowd(root, mode, count, size=1, prefix="c", only=None):
    """Runs tests/workloads/crowd.c below the cgroup `root`, and returns the new cgroups' names."""
    root.delegate("+")
    if "cpuset" in HIERARCHIES:
        root.directory("cpuset").joinpath("cgroup.clone_children").write_text("1")
    folders = Cgroup(root.bed, root.path, only).directories
    process = root.bed.spawn(workload("crowd"), mode, count, size, prefix, *folders)
    assert process.read_line(timeout=900) == "ready"
    return {f"{prefix}{number}" for number in range(count)}


def wait_listing(daemon, names, timeout=15):
    """Waits until containers/ has exactly these names."""
    def exact():
        listed = set(daemon.list("containers"))
        assert not listed ^ names, f"{len(names - listed)} missing, {len(listed - names)} extra"
        return True

    wait_until(exact, "an exact listing", timeout, interval=0.1)


def settled_crowd(bed, mode, count, window, windows):
    """A cgroup root with ten threads a container, and a daemon that is past the work of a start."""
    root = bed.cgroup_root()
    names = crowd(root, mode, count, size=10)
    daemon = bed.daemon(window=window, cgroup_root=root.path)
    wait_listing(daemon, names, timeout=60)
    time.sleep(window)
    daemon.read("metrics.prom")  # which ends the search for network namespaces
    time.sleep(windows * window)
    return root, daemon


@contextlib.contextmanager
def events_lost(daemon, root):
    """Stops the worker and fills its inotify queue, so that it hears nothing of the body."""
    worker = daemon.worker_pid()
    capacity = int(Path("/proc/sys/fs/inotify/max_queued_events").read_text())
    filler = root.directories[0] / "filler"
    os.kill(worker, signal.SIGSTOP)
    try:
        for _ in range(capacity // 2 + 500):
            filler.mkdir()
            filler.rmdir()
        yield
    finally:
        os.kill(worker, signal.SIGCONT)


def _fields(path):
    return dict(re.findall(r"^(\w+):\s+(\d+)", Path(path).read_text(), re.M))


def descriptors_of(pid):
    """The numbers in the fdinfo of each, but for those that are closed meanwhile."""
    found = []
    for path in Path(f"/proc/{pid}/fdinfo").iterdir():
        with contextlib.suppress(OSError):
            found.append(_fields(path))
    return found


def clerk_of(worker):
    """The store's process, or None for a release that has none."""
    for child in Path(f"/proc/{worker}/task/{worker}/children").read_text().split():
        with contextlib.suppress(OSError):
            if Path(f"/proc/{child}/comm").read_text() == "profilefs-store\n":
                return int(child)
    return None


class Cost:
    """What the kernel says that a daemon's processes use."""

    def __init__(self, daemon):
        self.supervisor, self.worker = daemon.pid, daemon.worker_pid()
        self.pids = [self.supervisor, self.worker, *filter(None, [clerk_of(self.worker)])]

    def cpu_seconds(self):
        """By the processes' CPU clocks, which count threads that have ended."""
        return sum(time.clock_gettime(~pid << 3 | 2) for pid in self.pids)

    def resident_mb(self):
        """What they share counts once."""
        sizes = {pid: _fields(f"/proc/{pid}/smaps_rollup") for pid in self.pids}
        kilobytes = int(sizes.pop(self.worker)["Rss"])
        kilobytes += sum(int(size["Private_Clean"]) + int(size["Private_Dirty"])
                         for size in sizes.values())
        return kilobytes / 1024

    def whole_mb(self):
        """With the BPF maps, whose mapped pages are resident too, and count once."""
        mapped_kb = re.findall(r"anon_inode:bpf-map\n(?:.*\n)*?Rss:\s+(\d+)",
                               Path(f"/proc/{self.worker}/smaps").read_text())
        return self.resident_mb() - sum(map(int, mapped_kb)) / 1024 + self.map_mb()

    def _descriptors(self):
        return [info for pid in self.pids for info in descriptors_of(pid)]

    def descriptors(self):
        return len(self._descriptors())

    def watches(self):
        total = 0
        for path in Path(f"/proc/{self.worker}/fdinfo").iterdir():
            with contextlib.suppress(OSError):
                total += path.read_text().count("inotify wd:")
        return total

    def _maps(self):
        return {info["map_id"]: info for info in self._descriptors() if "map_id" in info}.values()

    def maps_named(self, name):
        """As bpftool describes them. The kernel keeps 15 bytes of a name."""
        own = {int(info["map_id"]) for info in self._maps()}
        listed = json.loads(run(need_program("bpftool"), "--json", "map", "show").stdout)
        return [each for each in listed if each["id"] in own and each.get("name") == name]

    def entries_in(self, name):
        (info,) = self.maps_named(name)
        dump = run(need_program("bpftool"), "--json", "map", "dump", "id", info["id"]).stdout
        return len(json.loads(dump))

    def map_mb(self):
        return sum(int(info["memlock"]) for info in self._maps()) / 2**20

    def map_entries(self):
        """In the maps that can leak: arrays are of fixed size, and task storage goes with tasks."""
        dumps = (run(need_program("bpftool"), "--json", "map", "dump", "id", info["map_id"]).stdout
                 for info in self._maps() if int(info["map_type"]) in _HASH_MAP_TYPES)
        return sum(len(json.loads(dump)) for dump in dumps)
