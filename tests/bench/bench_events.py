"""What followers of `events` cost, how soon they hear, and how long a full log takes to read."""

import os
import resource
import select
import statistics
import struct
import subprocess
import time

from bench.report import medians, read_time
from harness.events import Follower, Stepper
from harness.load import Cost
from harness.stores import open_store

FOLLOWERS = 1000
SECONDS = 10
WINDOW_SECONDS = 10
CHUNK_BYTES, CHUNKS_MAX = 8192, 4096


def threads(worker):
    """It does not ask the mount, which would take a thread of the pool for five seconds."""
    return len(os.listdir(f"/proc/{worker}/task"))


def idle_percent(cost):
    before = cost.cpu_seconds()
    time.sleep(SECONDS)
    return 100 * (cost.cpu_seconds() - before) / SECONDS


def fill_log(daemon, chunks):
    """With root's events, over 100 containers and the last six days. Gives how many."""
    count = 0
    with open_store(daemon.state_dir) as store:
        first = round((store.clock()["time"] - 6 * 86400) * 1e6)
        for chunk in range(chunks):
            part, value = first + chunk * (5 * 86400 * 10**6 // chunks), b""
            while len(value) < CHUNK_BYTES - 200:
                texts = (f"c{count % 100}\0\0/system.slice/docker-{count % 100:064x}.scope\0"
                         "cpu_limit: from max to 0.5 CPUs\0").encode()
                value += struct.pack("<HBBBIQQq", 33 + len(texts), 5, 31, 0, 0, part + len(value),
                                     part // 1000, 0) + texts
                count += 1
            store.put("events", "log", value, part)
    return count


def park(bed, path):
    """Gives an epoll, in which each has an open file of its own."""
    waiting = select.epoll()
    bed.defer(waiting.close)
    for _ in range(FOLLOWERS):
        waiting.register(Follower(bed, path, from_end=True).fd, select.EPOLLPRI)
    return waiting


def measure_parked(bed, report, daemon, stepper):
    cost, worker, woken = Cost(daemon), daemon.worker_pid(), set()
    alone, alone_threads, alone_mb = idle_percent(cost), threads(worker), cost.resident_mb()
    waiting = park(bed, daemon.mount / "containers/web/events")
    assert daemon.status()["event_pollers"] >= FOLLOWERS
    time.sleep(2)
    report.ratio(f"CPU with {FOLLOWERS:,} in poll", idle_percent(cost), "with none", alone,
                 "% of a core", at_most=1.5)
    report.ratio("threads", threads(worker), "with none", alone_threads, "", at_most=1)
    report.figure("more resident memory", cost.resident_mb() - alone_mb, "MB")
    report.check("none was refused memory", daemon.status()["open_file_refusals"] == 0)
    began = time.perf_counter()
    stepper.step()
    while len(woken) < FOLLOWERS:
        woken.update(fd for fd, _ in waiting.poll() if b"pids_limit" in os.read(fd, 65536))
    report.figure("until the last of them has read an event", 1000 * (time.perf_counter() - began),
                  "ms", at_most=1000)


def measure_tails(bed, report, daemon):
    cost, worker = Cost(daemon), daemon.worker_pid()
    tails = [bed.spawn("tail", "-n", "0", "-f", daemon.mount / "containers/web/events",
                       stdout=subprocess.DEVNULL) for _ in range(FOLLOWERS)]
    time.sleep(3)
    report.figure(f"CPU with {FOLLOWERS:,} of tail -f, which ask each second", idle_percent(cost),
                  "% of a core")
    report.figure("threads", threads(worker), "")
    report.check("all still follow", all(tail.poll() is None for tail in tails))
    for tail in tails:
        tail.end()


def measure_delay(bed, report, daemon, stepper):
    follower, delays = Follower(bed, daemon.mount / "containers/web/events"), []
    for _ in range(30):
        follower.read()
        time.sleep(0.07)
        began = time.perf_counter()
        stepper.step()
        assert follower.has_more(5)
        delays.append(1000 * (time.perf_counter() - began))
    report.figure("from a write to a limit until poll returns", statistics.median(delays), "ms")
    report.figure("  at worst", max(delays), "ms", at_most=1000)


def start_with_log(bed, chunks):
    daemon = bed.daemon(window=WINDOW_SECONDS)
    daemon.stop()
    count = fill_log(daemon, chunks)
    daemon.start()
    assert daemon.read("events").count(" limit ") == count
    return daemon, count


def measure(bed, report):
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    web = bed.cgroups.child("web")
    (daemon, few), (full, many) = (start_with_log(bed, chunks)
                                   for chunks in (CHUNKS_MAX // 10, CHUNKS_MAX - 10))
    stepper = Stepper(daemon, web, "web")
    bed.cgroups.child("c1").work("ready sleep").ready()  # it has a hundredth of the events
    for path in "events", "containers/c1/events", "containers/web/events":
        tenth, whole = medians(*(read_time(each.mount / path) for each in (daemon, full)), rounds=5)
        report.ratio(f"{path} among {many:,}", 1000 * whole, f"among {few:,}", 1000 * tenth, "ms",
                     at_most=15)
    full.stop()
    measure_delay(bed, report, daemon, stepper)
    measure_parked(bed, report, daemon, stepper)
    measure_tails(bed, report, daemon)
