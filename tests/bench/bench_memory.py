"""The daemon's whole memory, BPF maps included, once every container has been read."""

import time

from harness import Unavailable
from harness.load import Cost, crowd, wait_listing

WINDOW_SECONDS = 10
TARGETS_MB = {10: 25, 1000: 100}


def measure(bed, report):
    daemon = bed.daemon(window=WINDOW_SECONDS)
    if daemon.status()["bpf"] != "on":
        raise Unavailable(f"BPF is {daemon.status()['bpf']}")
    names = set()
    for count, target in TARGETS_MB.items():
        names |= crowd(bed.cgroups, "stay", count - len(names), size=10, prefix=f"c{count}-")
        wait_listing(daemon, names)
        for name in names:
            daemon.read(f"containers/{name}/profile.json")
        time.sleep(2.5 * WINDOW_SECONDS)  # for windows to be closed, reviewed and stored
        cost = Cost(daemon)
        report.figure(f"whole memory, {count:,} containers of 10 threads", cost.whole_mb(), "MB",
                      at_most=target)
        report.figure("  of that, BPF maps", cost.map_mb(), "MB")
