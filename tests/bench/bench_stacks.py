"""What sampling stacks costs a workload, beside perf record --call-graph dwarf."""

import contextlib
import os
import re
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

from harness import CPUS, need_program, schedstat, wait_until, workload
from harness.services import Redis
from harness.stacks import Folded, dynamic_callers, helpers_of, listed

ROUNDS = int(os.environ.get("STACK_ROUNDS", 21))
SECONDS = 0.6
SETTLING_SECONDS = 0.3

# Each prints how many steps it has done, on SIGUSR1.
COMPUTE = """if True:
    import json, signal
    steps = 0
    signal.signal(signal.SIGUSR1, lambda *_: print(steps, flush=True))
    print("ready", flush=True)
    while True:
        json.loads(json.dumps([{"key": number} for number in range(20)]))
        steps += 1"""

# Its steps are the microseconds in which nothing interrupted it. That leaves out the speed of the
# CPU, which varies by far more than is to be measured, but also what sampling does to its caches.
WATCH_CLOCK = """if True:
    import signal, time
    steps, last = 0, time.monotonic_ns()
    signal.signal(signal.SIGUSR1, lambda *_: print(steps // 1000, flush=True))
    print("ready", flush=True)
    while True:
        now = time.monotonic_ns()
        steps += now - last if now - last < 1500 else 0
        last = now"""


@contextlib.contextmanager
def sampled(place, daemon, costs):
    with open(place.subject / "stacks/until-read/cpu.folded") as source:
        time.sleep(SETTLING_SECONDS)
        helpers = helpers_of(daemon) + helpers_of(daemon, "profilefs-parser")
        began, before = time.monotonic(), schedstat(*helpers).run_ns
        yield
        costs.append((schedstat(*helpers).run_ns - before) / 1e7 / (time.monotonic() - began))
        with contextlib.redirect_stdout(None):
            assert Folded(source.read()).share(r"\[(truncated|lost)\]") < 0.05
    wait_until(lambda: not helpers_of(daemon))


@contextlib.contextmanager
def recorded(place):
    """At the same rate, with no blocked stacks. Its unwinding comes later, and is not counted."""
    data = place.bed.folder() / "perf.data"
    perf = place.bed.spawn(need_program("perf"), "record", "--quiet", "--no-buildid", "-F", "149",
                           "--no-bpf-event", "-e", "cpu-clock", "--call-graph", "dwarf", "-o", data,
                           "-p", ",".join(map(str, place.pids())))
    wait_until(data.exists)
    time.sleep(SETTLING_SECONDS)
    yield
    perf.send_signal(signal.SIGINT)
    perf.wait()
    data.unlink()


def compare(report, what, place, daemon, count):
    """Each is set against the mean of the plain rounds on either side of it."""
    def rate(way):
        with way:
            began, before = time.monotonic(), count()
            time.sleep(SECONDS)
            return (count() - before) / (time.monotonic() - began)

    costs, ours, perfs = [], [], []
    plain = [rate(contextlib.nullcontext())]
    for _ in range(ROUNDS):
        for losses, way in (ours, sampled(place, daemon, costs)), (perfs, recorded(place)):
            loaded = rate(way)
            plain.append(rate(contextlib.nullcontext()))
            losses.append(100 * (1 - 2 * loaded / (plain[-2] + plain[-1])))
    report.figure(f"{what}, {median(plain):,.0f} a second: lost", median(ours), "%", at_most=2)
    report.figure("  the same to perf record --call-graph dwarf", median(perfs), "%")
    ours.sort()
    report.figure("  half of our rounds lie within", ours[-ROUNDS // 4] - ours[ROUNDS // 4], "%")
    report.figure("  the sampler and its parsers use", median(costs), "% of a CPU")
    place.kill()


def computing(bed, report, daemon, what, script):
    place = listed(bed.cgroups.child("python"), daemon)
    workers = [place.spawn(sys.executable, "-c", script, cpus=cpu).ready() for cpu in CPUS]

    def steps():
        for worker in workers:
            worker.send_signal(signal.SIGUSR1)
        return sum(int(worker.read_line()) for worker in workers)
    compare(report, what, place, daemon, steps)


def serving(bed, report, daemon):
    place = listed(bed.cgroups.child("redis"), daemon)
    redis = Redis(place, cpus=CPUS[0])
    client = bed.spawn(need_program("redis-benchmark"), "-p", redis.port, "-t", "get", "-l",
                       "-n", 10 ** 9, stdout=subprocess.DEVNULL, cpus=CPUS[-1])
    with socket.create_connection((redis.host, redis.port)) as connection:
        def commands():
            connection.sendall(b"info stats\r\n")
            return int(connection.recv(65536).split(b"total_commands_processed:")[1].split()[0])
        compare(report, "Redis at full load", place, daemon, commands)
    client.end()


def peak_mb(pid):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


def crowded(bed, report, daemon, processes):
    """Each has five threads that are held up, so every stack is copied at the end."""
    place = listed(bed.cgroups.child(f"crowd{processes}"), daemon)
    script = f'for i in $(seq {processes}); do "$0" stuck stuck stuck stuck stuck & done; wait'
    shell = place.spawn("sh", "-c", script, dynamic_callers())
    for _ in range(processes):
        shell.ready()
    began = time.monotonic()
    path = place.subject / "stacks/2/blocked.folded"
    with open(path) as source, contextlib.redirect_stdout(None):
        extra = time.monotonic() - began - 2
        stuck_us = Folded(source.read()).us(";run_job;wait_for_ever;")
    report.figure(f"{5 * processes:,} stuck threads: a read takes longer by", extra, "s")
    report.figure("  their time is off by", abs(stuck_us / processes / 1e5 - 100), "%", at_most=10)
    place.kill()


def sprawling(bed, report, daemon):
    place = listed(bed.cgroups.child("sprawl"), daemon)
    place.spawn(workload("callers"), *["sprawl"] * len(CPUS)).ready()
    with open(place.subject / "stacks/until-read/cpu.folded") as source:
        began_us = place.cpu_usage_us()
        wait_until(lambda: place.cpu_usage_us() > began_us + 10e6, timeout=30)
        place.kill()
        sampler, = helpers_of(daemon)
        report.figure("ever new stacks, 400 deep: the sampler's peak", peak_mb(sampler), "MB")
        with contextlib.redirect_stdout(None):
            sampled_us = Folded(source.read()).us()
    used_us = place.cpu_usage_us() - began_us
    report.figure("  their time is off by", abs(100 * sampled_us / used_us - 100), "%", at_most=10)


def measure(bed, report):
    daemon = bed.daemon(window=None)
    computing(bed, report, daemon, "Python on every CPU", COMPUTE)
    computing(bed, report, daemon, "its undisturbed us", WATCH_CLOCK)
    serving(bed, report, daemon)
    for processes in 200, 2000:
        crowded(bed, report, daemon, processes)
    sprawling(bed, report, daemon)
