"""CPU use with nobody reading, beside other monitors'. Each container has ten threads."""

import time

from harness.load import Cost, settled_crowd
from harness.monitors import start_atop, start_netdata

WINDOW_SECONDS = 10
SECONDS = 60  # long enough to take in the work that is done once a minute


def percent_of(*clocks):
    """Each function gives the CPU time that something has used."""
    before = [clock() for clock in clocks]
    time.sleep(SECONDS)
    return [100 * (clock() - then) / SECONDS for clock, then in zip(clocks, before)]


def clock_of(process):
    return lambda: time.clock_gettime(~process.pid << 3 | 2)


def measure_crowd(bed, report, count, mode, with_peers=False):
    root, daemon = settled_crowd(bed, mode, count, WINDOW_SECONDS, windows=3)
    cost = Cost(daemon)
    ours, = percent_of(cost.cpu_seconds)
    what = {"stay": "that wake once a second", "rest": "in which nothing runs"}[mode]
    report.figure(f"{count:,} containers {what}", ours, "% of a core", at_most=0.5)
    report.figure("  resident afterwards", cost.resident_mb(), "MB", at_most=64)
    daemon.stop()
    if with_peers:
        peers = {"Netdata": start_netdata(bed, WINDOW_SECONDS, root.path, count),
                 "atop": start_atop(bed, WINDOW_SECONDS)}
        time.sleep(2 * WINDOW_SECONDS)
        for name, theirs in zip(peers, percent_of(*map(clock_of, peers.values()))):
            report.ratio("  beside a peer", ours, f"{name} at the same interval", theirs, "%")
        for process in peers.values():
            process.kill()
    root.remove()


def measure(bed, report):
    measure_crowd(bed, report, 100, "stay")
    measure_crowd(bed, report, 1000, "rest")
    measure_crowd(bed, report, 1000, "stay", with_peers=True)
