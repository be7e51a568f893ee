"""whatif_cpus and sizing: apply each limit, and measure at the client and in cpu.stat.

Each workload is recorded with no limit and under three, and every recording predicts the other
three. The advice comes from a load with another seed than the one that tries it.
SIZING=steady,build runs only those.
"""

import os
import random
import statistics
import subprocess
import time
from collections import namedtuple
from pathlib import Path

from harness import CPUS, SOURCE, need_program, run, wait_until
from harness.services import App, Client, command_for

SECONDS = 20
ADVICE_SECONDS = 32
UNLIMITED = None
# Left to itself Java goes on filling a quarter of the machine, and gets no advice on memory.
FIXED_HEAP = {"JAVA_TOOL_OPTIONS": "-Xms64m -Xmx64m -XX:+AlwaysPreTouch"}
GOLDEN_RATIO = (1 + 5 ** 0.5) / 2

Result = namedtuple("Result", "ms p99 throttled table use")


def percentile(values, percent):
    return sorted(values)[int(percent / 100 * (len(values) - 1) + 0.5)]


def stolen_seconds():
    return int(Path("/proc/stat").read_text().split()[8]) / os.sysconf("SC_CLK_TCK")


def steady_times(chance, seconds):
    return sorted(chance.uniform(0, seconds) for _ in range(40 * seconds))


def bursty_times(chance, seconds):
    """They fall evenly over a quota's period, or the share that is throttled would be luck."""
    starts = (0.8 * i + 0.1 * (chance.randrange(3) + i * GOLDEN_RATIO % 1)
              for i in range(int(seconds / 0.8)))
    return [start for start in starts for _ in range(12)]


class Workload:
    """Its `load` takes a seed and seconds, and gives the times that it measured."""

    def __init__(self, bed, daemon, report, name):
        self.bed, self.daemon, self.report, self.name = bed, daemon, report, name
        self.cgroup, self.users = bed.cgroups.child(name), bed.cgroups.child(f"{name}-users")

    def trial(self, cpus, seed=1, seconds=SECONDS):
        self.cgroup.set_quota(cpus)
        before = self.cgroup.keyed("cpu.stat")
        began = time.monotonic()
        times = self.load(seed, seconds)
        table = self.table()
        time.sleep(0.25)  # the kernel counts two more periods
        after = self.cgroup.keyed("cpu.stat")
        periods, throttled = (after[key] - before[key] for key in ("nr_periods", "nr_throttled"))
        rows = self.daemon.table(f"containers/{self.name}/history")
        use = [row["cpu_percent"] / 100 for row in rows[-round(time.monotonic() - began):]]
        return Result(statistics.mean(times), percentile(times, 99),
                      100 * throttled / max(periods, 1), table, use)

    def table(self):
        return self.daemon.rows(f"containers/{self.name}/whatif_cpus", "cpus")

    def sizing(self):
        return self.daemon.keyed(f"containers/{self.name}/sizing")

    def judge_predictions(self, results):
        for recorded, source in results.items():
            for cpus, found in results.items():
                if cpus == recorded:
                    continue
                row = source.table[cpus or max(limit for limit in source.table
                                               if limit <= len(CPUS))]
                what = f"{self.name}, {recorded or 'none'} to {cpus or 'none'}"
                self.report.figure(f"{what}: {row['throttled_percent']:.0f}% throttled for "
                                   f"{found.throttled:.0f}%",
                                   abs(row["throttled_percent"] - found.throttled), "points", 5)
                predicted = row["predicted_ms"] or float("nan")
                self.report.figure(f"{what}: {predicted:.1f} ms for {found.ms:.1f}",
                                   100 * abs(predicted / found.ms - 1), "% off", 20)

    def try_limits(self, cpus, megabytes=None):
        self.cgroup.set_memory_limit(megabytes)
        result = self.trial(cpus)
        self.cgroup.set_memory_limit(None)
        return result

    def try_advice(self, cpus, megabytes, unlimited):
        """Gives the results with it and without."""
        return self.try_limits(cpus, megabytes), unlimited

    def judge_advice(self, advice, use, unlimited):
        limit, megabytes = advice["cpu_limit"], advice["memory_limit_bytes"] >> 20
        before = self.daemon.keyed(f"containers/{self.name}/memory_stat")
        advised, unlimited = self.try_advice(limit, megabytes, unlimited)
        after = self.daemon.keyed(f"containers/{self.name}/memory_stat")
        self.report.ratio(f"{self.name}, {self.judged} at the advised {limit} CPUs", advised.p99,
                          "unlimited", unlimited.p99, "ms", at_most=1.1)
        self.report.check(f"{self.name}, no OOM kill in the advised {megabytes} MB",
                          after["oom_kills"] == before["oom_kills"])
        self.report.figure(f"{self.name}, read again for lack of memory",
                           (after["refault_bytes"] - before["refault_bytes"]) / 2**20, "MB", 1)
        half = self.trial(limit / 2)
        self.report.ratio(f"{self.name}, advised {self.judged}, to half the limit's", advised.p99,
                          "half", half.p99, "ms", at_most=1 / 1.2)
        usual = min(len(CPUS), round(1.15 * percentile(use, 95), 2))
        self.report.ratio(f"{self.name}, {self.judged} at p95 + 15%, {usual} CPUs",
                          self.trial(usual).p99, "unlimited", unlimited.p99, "ms")


class Service(Workload):
    judged = "p99"

    def __init__(self, *arguments, runtime, spin, limits, times=None, clients=None):
        super().__init__(*arguments)
        self.limits, self.times, self.clients = limits, times, clients
        self.url = App(self.cgroup, runtime, env={**os.environ, **FIXED_HEAP}).url(spin=spin)

    def load(self, seed, seconds):
        if self.clients:
            client = Client(self.users, self.url, **self.clients)
            time.sleep(seconds)
            client.process.end()
            return client.times_ms((seconds - 1) * 1000)
        times = " ".join(map(str, self.times(random.Random(seed), seconds)))
        output = run(*command_for("arrivals.py"), self.url, input=times, cgroup=self.users,
                     timeout=10 * seconds).stdout
        return [float(word) for word in output.split()]

    def measure(self):
        use = self.trial(UNLIMITED, seed=2, seconds=ADVICE_SECONDS).use
        advice = self.sizing()
        results = {cpus: self.trial(cpus) for cpus in (*self.limits, UNLIMITED)}
        self.judge_predictions(results)
        advice = {**self.sizing(), **advice}  # memory has none while it grows
        self.judge_advice(advice, use, results[UNLIMITED])


class Build(Workload):
    """A part of profilefs itself, with make -j4 and then a link."""

    judged = "time"
    limits = (0.5, 1, 1.5)

    def load(self, seed, seconds):
        folder = self.bed.folder()
        objects = [f"{path.stem}.o" for path in sorted(SOURCE.glob("fs/analysis/*.c"))]
        (folder / "Makefile").write_text(
            f"VPATH = {SOURCE}/fs/analysis\n"
            f"CFLAGS = -O2 -g -fPIC -fsanitize=undefined -D_GNU_SOURCE -I{SOURCE}/include "
            f"-I{SOURCE}\nall.so: {' '.join(objects)}\n\t$(CC) -shared -o $@ $^\n")
        make = self.cgroup.spawn(need_program("make"), "-j4", "-C", folder,
                                 stdout=subprocess.DEVNULL)
        began = time.monotonic()
        assert make.wait() == 0
        took = time.monotonic() - began
        wait_until(lambda: self.daemon.keyed(f"containers/{self.name}/info")["state"] != "running",
                   "the run to end")
        return [took * 1000]

    def try_advice(self, cpus, megabytes, unlimited):
        rounds = [(self.try_limits(cpus, megabytes), self.trial(UNLIMITED)) for _ in range(5)]
        return [sorted(column)[len(rounds) // 2] for column in zip(*rounds)]

    def measure(self):
        use = self.trial(UNLIMITED).use
        while "cpu_limit" not in self.sizing():
            use = self.trial(UNLIMITED).use
        advice = self.sizing()
        rounds = [{cpus: self.trial(cpus) for cpus in (*self.limits, UNLIMITED)} for _ in range(5)]
        # The same build takes a fifth more CPU time now and then, so the median run counts.
        results = {cpus: sorted(each[cpus] for each in rounds)[len(rounds) // 2]
                   for cpus in rounds[0]}
        self.judge_predictions(results)
        advice = {**self.sizing(), **advice}
        self.judge_advice(advice, use, results[UNLIMITED])


WORKLOADS = {
    "steady": lambda *common: Service(*common, runtime="node", spin=8, limits=(0.4, 0.5, 0.75),
                                      times=steady_times),
    "bursty": lambda *common: Service(*common, runtime="go", spin=10, limits=(0.25, 0.5, 1),
                                      times=bursty_times),
    "threads": lambda *common: Service(*common, runtime="java", spin=5, limits=(0.5, 0.75, 1.25),
                                       clients={"connections": 16, "pause_ms": 80}),
    "build": Build,
}


def measure(bed, report):
    daemon = bed.daemon()
    for name in os.environ.get("SIZING", ",".join(WORKLOADS)).split(","):
        workload = WORKLOADS[name](bed, daemon, report, name)
        began, stolen = time.monotonic(), stolen_seconds()
        workload.measure()
        report.figure(f"{name}, taken by the hypervisor meanwhile",
                      100 * (stolen_seconds() - stolen) / (time.monotonic() - began), "% of a CPU")
        workload.cgroup.kill()
