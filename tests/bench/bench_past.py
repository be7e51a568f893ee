"""The room that the past takes, the time to read a moment, and the cost of recording."""

import contextlib
import os
import random
import shutil
import struct
import time
from pathlib import Path

from bench.bench_history import DEFAULT_LIMIT_MB, LOG_MB, WINDOW_SECONDS, busy_row
from bench.report import timed
from harness import BUILD, run, wait_until
from harness.load import Cost, settled_crowd
from harness.monitors import atop_program
from harness.services import App, Client, Nginx, Postgres
from harness.stores import DAY, HOUR, encode_hour, open_store, store_bytes

SPAN_SECONDS = 60
LOG_CHUNKS = 2500
ATOP_SECONDS = 600  # between its samples, by default
OTHER_THREADS = "ticker", "watcher", "exits", "sockets", "oom", "disk-space", "disk-limits"


def name_of(number):
    return f"namespace_deployment-5d8f7c9b64-{number:05}_main"


def record_servers(bed):
    """A store with a minute of nginx, an application and Postgres at work."""
    daemon, cgroups = bed.daemon(window=WINDOW_SECONDS), bed.cgroups
    app = App(cgroups.child("app"), database=Postgres(cgroups.child("db")))
    app_url = Nginx(cgroups.child("front"), upstream=app, workers=4).url(
        spin=1, sql="create temporary table t as select 1; drop table t")
    Client(cgroups.child("user"), app_url, connections=4, pause_ms=5)
    time.sleep(SPAN_SECONDS)
    daemon.stop()
    for name in "user", "front", "app", "db":
        cgroups.child(name).kill()
    return daemon.state_dir


def add_events(store, containers, start, end):
    """100,000 of them, evenly over the time, in the form that profilefs-store(5) gives."""
    dice, step_us = random.Random(1), (end - start) * 10**6 // (LOG_CHUNKS * 40)
    for chunk in range(LOG_CHUNKS):
        numbers = [start * 10**6 + (chunk * 40 + each) * step_us for each in range(40)]
        events = b""
        for number in numbers:
            name = name_of(dice.randrange(containers))
            texts = f"{name}\0\0/{name}\0cpu_limit: from 1 CPU to 2 CPUs\0".encode()
            events += struct.pack("<HBBBIQQQ", 33 + len(texts), 5, 31, 0, 0, number, number // 1000,
                                  0) + texts
        store.put("events", "log", events, part=numbers[0], written=numbers[-1] // 10**6)


def stock(bed, servers, containers, users, hours):
    state_dir = shutil.copytree(servers, bed.folder() / "state")
    end = int(run(BUILD / "tests/tools/fill_past", state_dir, containers, users, hours,
                  timeout=900).stdout)
    with open_store(state_dir) as store:
        add_events(store, containers, end - hours * HOUR, end)
    return state_dir, end


def cold_reads(bed, report, state_dir, end, containers, hours):
    """Each of a moment that nobody has read, with none of the store in the page cache."""
    daemon, dice = bed.daemon(window=WINDOW_SECONDS, state_dir=state_dir), random.Random(1)
    wait_until(lambda: daemon.status()["store"] == "ok", "the store")
    for what in "containers/NAME/summary", "containers/NAME/report.html", "node/report.html", "top":
        times = []
        for _ in range(40):
            for file in state_dir.glob("store.db*"):
                with open(file) as opened:
                    os.fsync(opened.fileno())
                    os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            path = f"at/@{end - dice.randrange(1, hours * HOUR - 600)}/{what}".replace(
                "NAME", name_of(dice.randrange(containers)))
            times.append(timed(lambda: daemon.read(path))() * 1e3)
        report.figure(f"  cold read of {what}, median", sorted(times)[20], "ms")
        report.figure("    the slowest of 40", max(times), "ms", at_most=50)
    daemon.stop()


def measure_week(bed, report, servers):
    state_dir, end = stock(bed, servers, 100, 1, 7 * 24)
    noise = random.Random(1)
    with open_store(state_dir) as store:
        past_bytes = store.sql("SELECT sum(bytes) FROM usage WHERE collection = 'minutes'")
        report.figure("a busy container's minutes", past_bytes.fetchone()[0] / 700e3, "kB a day")
        hour = encode_hour([busy_row(noise, 60) for _ in range(60)])
        store.add_history([*map(name_of, range(100))], 7 * 24, hour)
    report.figure("7 days of 100, with history and events",
                  store_bytes(state_dir) / 2**20 + LOG_MB, "MiB", at_most=DEFAULT_LIMIT_MB)
    cold_reads(bed, report, state_dir, end, 100, 7 * 24)
    shutil.rmtree(state_dir)


def measure_crowded(bed, report, servers):
    for containers, users in (1000, 1), (1000, 50):
        state_dir, end = stock(bed, servers, containers, users, 2)
        report.figure(f"2 hours of {containers:,} busy containers, of {users} users",
                      store_bytes(state_dir) / 2**20, "MiB")
        cold_reads(bed, report, state_dir, end, containers, 2)
        shutil.rmtree(state_dir)


def thread_seconds(worker, name):
    total = 0
    for task in Path(f"/proc/{worker}/task").iterdir():
        with contextlib.suppress(OSError):
            if (task / "comm").read_text() == f"{name}\n":
                total += int((task / "schedstat").read_text().split()[0]) / 1e9
    return total


def written_bytes(pid):
    return int(Path(f"/proc/{pid}/io").read_text().split("\nwrite_bytes:")[1].split()[0])


def measure_idle(bed, report, count):
    """Recording is all that the daemon spends outside the threads that do other jobs."""
    root, daemon = settled_crowd(bed, "stay", count, WINDOW_SECONDS, windows=2)
    cost = Cost(daemon)

    def reading():
        others = sum(thread_seconds(cost.worker, name) for name in OTHER_THREADS)
        others += thread_seconds(cost.supervisor, "profilefs")
        return cost.cpu_seconds(), others, written_bytes(cost.pids[-1])

    before = reading()
    time.sleep(SPAN_SECONDS)
    cpu, others, written = (now - then for now, then in zip(reading(), before))
    report.figure(f"{count:,} mostly idle containers: the daemon", 100 * cpu / SPAN_SECONDS, "%")
    report.figure("  recording", 100 * (cpu - others) / SPAN_SECONDS, "%", at_most=0.3)
    report.figure("  disk writes, with history's", written / SPAN_SECONDS * DAY / 1e6, "MB a day")
    daemon.stop()

    atop, log = atop_program(), bed.folder() / "atop.log"
    sizes = []
    for samples in 1, 4:
        log.unlink(missing_ok=True)
        run(atop, "-w", log, 2, samples, timeout=120, env={"ATOPACCT": ""})
        sizes.append(log.stat().st_size)
    sample = (sizes[1] - sizes[0]) / 3
    for seconds in WINDOW_SECONDS, ATOP_SECONDS:
        report.figure(f"  atop's, with a sample each {seconds} s", sample * DAY / seconds / 1e6,
                      "MB a day")
    root.remove()


def measure(bed, report):
    servers = record_servers(bed)
    measure_week(bed, report, servers)
    measure_crowded(bed, report, servers)
    for count in 100, 1000:
        measure_idle(bed, report, count)
