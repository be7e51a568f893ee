"""Reads and memory at 1,000 containers and 10,000 threads."""

from bench.report import command_time, medians, read_time
from harness import CPUS, workload
from harness.load import Cost, crowd, wait_listing

VALUES = ("memory_mb", "uptime", "latency", "queue_size", "cpu_percent")


def measure_overviews(root, names, daemon, report):
    files = [root.directory(name.split(".")[0]) / container / name
             for container in names for name in ("cpu.stat", "memory.stat")]
    top, metrics, cat = medians(command_time("cat", daemon.mount / "top"),
                                command_time("cat", daemon.mount / "metrics.prom"),
                                command_time("cat", *files), rounds=15)
    peer = "cat of each cpu.stat and memory.stat"
    report.ratio("top at 1,000 containers", top * 1e3, peer, cat * 1e3, "ms", at_most=1)
    report.ratio("metrics.prom at 1,000 containers", metrics * 1e3, peer, cat * 1e3, "ms",
                 at_most=3)


def measure_memory(names, daemon, report):
    for name in names:
        daemon.read(f"containers/{name}/profile.json")
    cost = Cost(daemon)
    report.figure("resident, 1,000 containers and 10,000 threads", cost.resident_mb(), "MB",
                  at_most=64)
    report.figure("BPF maps, the same", cost.map_mb(), "MB", at_most=32)


def value_costs(daemon, home, nothing):
    """The two sizes cannot take turns. So all runs on one CPU, and the machine's changing speed is
    divided out: each read is a multiple of one from a FUSE server that does nothing."""
    home.set_cpus(CPUS[0])
    floor = read_time(nothing / "value", 200, cpus=CPUS[0])
    reads = [read_time(daemon.mount / "containers/few5" / name, 200, cpus=CPUS[0])
             for name in VALUES]
    costs = medians(*(lambda read=read: read() / floor() for read in reads), rounds=41)
    home.set_cpus(*CPUS)
    return costs


def measure(bed, report):
    home, nothing = bed.cgroup_root(), bed.folder()
    home.spawn(workload("null_fs"), nothing).ready()
    daemon = bed.daemon(window=10, cgroup=home)
    names = crowd(bed.cgroups, "stay", 10, size=10, prefix="few")
    wait_listing(daemon, names)
    at_ten = value_costs(daemon, home, nothing)

    names |= crowd(bed.cgroups, "stay", 990, size=10)
    wait_listing(daemon, names)
    for name, many, few in zip(VALUES, value_costs(daemon, home, nothing), at_ten):
        report.ratio(f"{name} at 1,000 containers", many, "at 10", few, "empty reads", at_most=1.2)
    measure_overviews(bed.cgroups, names, daemon, report)
    measure_memory(names, daemon, report)
