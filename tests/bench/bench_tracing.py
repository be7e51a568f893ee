"""What tracing adds to a context switch, beside runqlat, and to taking new memory."""

import contextlib
import ctypes
import os
import re
import time
from pathlib import Path
from statistics import median

from bench.report import medians
from harness import CPUS, WORK, Unavailable, need_program, run, wait_until
from harness.load import descriptors_of

ROUND_TRIPS = 50000
STATS_RUN_TIME = 0


def programs_of(pid):
    """The IDs of the BPF programs that a process holds, directly or by a link."""
    return {int(info["prog_id"]) for info in descriptors_of(pid) if "prog_id" in info}


def run_time_ns(libbpf, programs):
    total = 0
    for program in programs:
        descriptor = libbpf.bpf_prog_get_fd_by_id(program)
        text = Path(f"/proc/self/fdinfo/{descriptor}").read_text()
        os.close(descriptor)
        total += int(re.search(r"^run_time_ns:\s+(\d+)", text, re.M)[1])
    return total


def context_switches():
    return int(re.search(r"^ctxt (\d+)", Path("/proc/stat").read_text(), re.M)[1])


def pipe_seconds(cgroup):
    output = run(need_program("perf"), "bench", "sched", "pipe", "--loop", ROUND_TRIPS,
                 cgroup=cgroup, cpus=CPUS[0]).stdout
    return float(re.search(r"([0-9.]+) usecs/op", output)[1]) * ROUND_TRIPS / 1e6


def cost_per_switch(libbpf, pid, cgroup):
    programs = programs_of(pid)
    spent, switches = run_time_ns(libbpf, programs), context_switches()
    pipe_seconds(cgroup)
    return (run_time_ns(libbpf, programs) - spent) / (context_switches() - switches)


def touch_seconds(cgroup):
    run(WORK, "touch", 500, cpus=CPUS[0])  # a virtual machine may have given those pages back
    began = time.monotonic()
    run(WORK, "touch", 500, cgroup=cgroup, cpus=CPUS[0])
    return time.monotonic() - began


@contextlib.contextmanager
def profilefs(bed):
    daemon = bed.daemon(window=None)
    if daemon.status()["bpf"] != "on":
        raise Unavailable(f"BPF is {daemon.status()['bpf']}")
    yield daemon.worker_pid()
    daemon.stop()


@contextlib.contextmanager
def runqlat(bed):
    peer = bed.spawn(need_program("runqlat"))
    wait_until(lambda: len(programs_of(peer.pid)) >= 3, "runqlat to load")
    time.sleep(0.2)  # for it to attach
    yield peer.pid
    peer.end()


def measure(bed, report):
    libbpf = ctypes.CDLL("libbpf.so.1")
    cgroup = bed.cgroups.child("pipe")

    def traced_and_not(seconds):
        def traced():
            with profilefs(bed):
                return seconds(cgroup)
        return medians(traced, lambda: seconds(cgroup), rounds=5)

    # Each runs alone: the first program on an event warms the caches for the next.
    def cost(tracer, group):
        def once():
            with tracer(bed) as pid:
                return median(cost_per_switch(libbpf, pid, group) for _ in range(3))
        return once

    traced, untraced = traced_and_not(touch_seconds)
    report.ratio("touching 500 MB of new pages", traced * 1e3, "untraced", untraced * 1e3, "ms")
    traced, untraced = traced_and_not(pipe_seconds)
    statistics = libbpf.bpf_enable_stats(STATS_RUN_TIME)
    if statistics < 0:
        raise Unavailable("cannot turn on BPF run-time statistics")
    bed.defer(os.close, statistics)
    contained, hosted, peer = medians(cost(profilefs, cgroup), cost(profilefs, None),
                                      cost(runqlat, cgroup), rounds=5)

    for where, ours in (("in a container", contained), ("on the host", hosted)):
        report.ratio(f"BPF time a context switch, {where}", ours, "runqlat", peer, "ns",
                     at_most=0.5)
    report.ratio("perf bench sched pipe, a round trip", traced * 1e6 / ROUND_TRIPS, "untraced",
                 untraced * 1e6 / ROUND_TRIPS, "us")
