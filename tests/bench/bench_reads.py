"""One value, opened, read and closed, beside lxcfs and a FUSE server that does nothing."""

import os
from subprocess import STDOUT

from bench.report import medians, read_time
from harness import wait_until, workload
from harness.mounts import detach, is_mounted
from harness.unpacked import unpacked

READS = 1000


def start_lxcfs(bed):
    root, mount = unpacked("lxcfs", lambda: ["lxcfs"]), bed.folder()
    library = next(root.rglob("liblxcfs.so"))
    bed.spawn(root / "usr/bin/lxcfs", "-f", "-p", bed.folder() / "pid", mount, stderr=STDOUT,
              env={**os.environ, "LD_LIBRARY_PATH": str(library.parent)})
    bed.defer(detach, mount)
    wait_until(lambda: is_mounted(mount), "lxcfs to mount")
    return mount


def measure(bed, report):
    daemon, lxcfs, nothing = bed.daemon(window=10), start_lxcfs(bed), bed.folder()
    bed.spawn(workload("null_fs"), nothing).ready()
    container = bed.cgroups.child("web")
    container.work("touch 20 ready sleep").ready()

    # lxcfs answers about its reader's cgroup, so every reader stands in the container.
    paths = [daemon.mount / "containers/web/memory_mb", daemon.mount / "containers/web/uptime",
             daemon.mount / "self/memory_mb", lxcfs / "proc/meminfo", lxcfs / "proc/uptime",
             nothing / "value", container.directory("memory") / "memory.stat"]
    times = medians(*(read_time(path, READS, cgroup=container) for path in paths), rounds=15)
    memory, uptime, own, meminfo, their_uptime, floor, stat = (each * 1e6 for each in times)

    report.ratio("read memory_mb", memory, "a FUSE server that does nothing, plus memory.stat",
                 floor + stat, "us", at_most=1.3)
    report.ratio("read memory_mb", memory, "lxcfs proc/meminfo", meminfo, "us")
    report.ratio("read uptime", uptime, "lxcfs proc/uptime", their_uptime, "us", at_most=0.65)
    for name, ours in ("memory_mb", memory), ("uptime", uptime), ("self/memory_mb", own):
        report.ratio(f"read {name}", ours, "a FUSE server that does nothing", floor, "us")
