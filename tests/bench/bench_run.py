"""profilefs-run for a user who has no cgroup: its figures against other sources, and its cost."""

import json
import re
import shutil
import time
from statistics import median

from harness import BUILD, CPUS, NOBODY, SOURCE, need_program, run, workload

ROUNDS = 3
COMPILED = sorted(map(str, (SOURCE / "fs/base").glob("*.c")))
LOADS = {
    "serial, parallel, asleep": "./work burn 0.3; ./work forks 4 touch 30 burn 0.25; sleep 0.2",
    "four threads": "./work threads 4 burn 0.3",
    "a pipeline": "head -c 20M /dev/urandom | gzip -1 | gzip -d | sha256sum >/dev/null",
    "a parallel build": "ls *.c | xargs -P4 -n1 cc -D_GNU_SOURCE -Iinclude -O1 -w -c",
    "1,500 brief processes": "for i in $(seq 1500); do /bin/true; done",
    "the same, four at a time": "seq 1500 | xargs -P4 -n1 true",
}


class Runner:
    def __init__(self, bed):
        self.daemon, self.folder = bed.daemon(), bed.folder(owner=NOBODY)
        for path in BUILD / "profilefs-run", workload("work"), *COMPILED:
            shutil.copy(path, self.folder)
        shutil.copytree(SOURCE / "include", self.folder / "include")
        self.caller = bed.cgroups.child("caller")

    def shell(self, script, *before, **options):
        return run("env", *before, "sh", "-c", script, cwd=self.folder, **options)

    def profile(self, script, *before, user=NOBODY, **options):
        command = ["./profilefs-run", "--json", "--mount", self.daemon.mount, *before]
        return json.loads(self.shell(script, *command, user=user, **options).stderr)

    def elapsed_ms(self, script, *before, **options):
        began = time.monotonic()
        self.shell(script, *before, user=NOBODY, **options)
        return 1000 * (time.monotonic() - began)


def predicted_ms(profile, cpus):
    return [row["predicted_ms"] for row in profile["whatif_cpus"] if row["cpus"] <= cpus][-1]


def off(ours, theirs):
    return 100 * abs(ours / theirs - 1)


def judge_predictions(report, runner, script):
    """Each way is recorded, and the other is the truth for it."""
    pairs = [[runner.profile(script, cpus=CPUS[:count]) for count in (1, 2)] for _ in range(ROUNDS)]
    for what, recorded, wanted in ("1 CPU, from 2", 1, 0), ("2 CPUs, from 1", 0, 1):
        errors = [off(predicted_ms(pair[recorded], wanted + 1), pair[wanted]["uptime"])
                  for pair in pairs]
        report.figure(f"  its time on {what}, is off by", median(errors), "%", at_most=20)


def judge_totals(report, runner, script):
    ours = runner.profile(script, need_program("time"), "-v", "-o", "timed")
    timed = dict(re.findall(r"\t(.*): ([\d.]+)$", (runner.folder / "timed").read_text(), re.M))
    cpu_us = 1e6 * sum(float(timed[f"{mode} time (seconds)"]) for mode in ("User", "System"))
    report.figure("  CPU time, off time -v", off(ours["cpu_stat"]["usage_us"], cpu_us), "%",
                  at_most=5)
    theirs = runner.profile(script, user=None, cgroup=runner.caller)
    (runner.folder / "timed").unlink()
    for what, profile in ("ours", ours), ("in a cgroup", theirs):
        ms = {row["state"]: row["total_ms"] for row in profile["blocked"]}
        report.figure(f"  {what}: peak", profile["memory_stat"]["peak_bytes"] / 2 ** 20, "MB")
        report.figure("    threads behind other work", ms["queue_other"] / profile["uptime"], "")
        report.figure("    and behind its own", ms["queue_self"] / profile["uptime"], "")
    run("chown", "-R", NOBODY, runner.folder)


def judge_cost(report, runner):
    ours = ["./profilefs-run", "--mount", runner.daemon.mount]
    report.figure("a command that does nothing takes longer by", median(
        runner.elapsed_ms(":", *ours) - runner.elapsed_ms(":") for _ in range(21)), "ms")
    for what, script in ("4 busy processes", "./work forks 4 touch 200 spin 3"), \
                        ("1,000 threads", "./work threads 1000 sleep 3"):
        used = runner.shell(f"{script}; cat /proc/$PPID/task/*/schedstat", *ours, user=NOBODY)
        ns = sum(int(line.split()[0]) for line in used.stdout.splitlines())
        report.figure(f"its own CPU time, beside {what}", ns / 3e7, "% of a CPU", at_most=3)


def measure(bed, report):
    runner = Runner(bed)
    for what, script in LOADS.items():
        report.figure(what, runner.elapsed_ms(script), "ms")
        if len(CPUS) > 1:
            judge_predictions(report, runner, script)
        judge_totals(report, runner, script)
    judge_cost(report, runner)
