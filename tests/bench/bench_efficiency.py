"""`efficiency` of real Slurm jobs on two nodes, beside their known size and what sacct says."""

from harness import NOBODY, Bed, wait_until
from harness.nats import slurm_cluster

MB = 1 << 20

# Holds some MB, uses some CPU seconds in all, and lasts for some seconds.
TASK = """#!/usr/bin/python3 -S
import os, sys, time
began = time.monotonic()
megabytes, cpu, lasts = map(int, sys.argv[1 + int(os.environ["SLURM_NODEID"])].split(","))
held = b"x" * (megabytes << 20)
while time.process_time() < cpu:
    pass
time.sleep(max(0, began + lasts - time.monotonic()))
"""

# The MB and CPU seconds on each node. Slurm counts whole seconds, so a job lasts for over twenty.
JOBS = {"uneven": ((600, 16), (300, 6)), "idle node": ((500, 12), (0, 0))}
SECONDS = 25

# Of two nodes on one machine, the gatherer for cgroups finds no memory on the second. But it
# alone makes the cpuacct cgroups by which a job's CPU time outlasts a restart of the daemon.
GATHERER = "JobAcctGatherType=jobacct_gather/linux\n"


def seconds(text):
    total = 0
    for part in text.split(":"):
        total = total * 60 + float(part)
    return total


def from_sacct(slurm, job):
    """As seff works them out."""
    fields = "State,User,ElapsedRaw,NNodes,AllocCPUS,TotalCPU,ReqMem,TRESUsageInTot"
    lines = slurm("sacct", "-j", job, "-nP", "--noconvert", "-o", fields).stdout.splitlines()
    (state, user, elapsed, nodes, cpus, used, memory, _), *steps = (line.split("|")
                                                                    for line in lines)
    assert state == "COMPLETED" and all(step[0] != "RUNNING" for step in steps)
    peak = max(int(dict(item.split("=") for item in step[-1].split(","))["mem"])
               for step in steps if "mem=" in step[-1])
    held, requested = int(cpus) * int(elapsed), int(memory.removesuffix("M")) * MB
    return user, {"elapsed_ms": int(elapsed) * 1e3, "nodes": int(nodes), "cpus": int(cpus),
                  "cpu_used_ms": seconds(used) * 1e3,
                  "cpu_efficiency_percent": 100 * seconds(used) / held,
                  "memory_requested_bytes": requested, "memory_peak_bytes": peak,
                  "memory_efficiency_percent": 100 * peak / requested}


def restart(*nodes):
    for node in nodes:
        node.stop()
        node.start()


def measure_job(report, name, slurm, a, b, restart_midway):
    (slurm.folder / "task").write_text(TASK)
    (slurm.folder / "task").chmod(0o755)
    script = "srun ./task " + " ".join(f"{size},{cpu},{SECONDS}" for size, cpu in JOBS[name])
    megabytes, cpu_seconds = map(sum, zip(*JOBS[name]))
    job = slurm.submit(script, ["--nodes=2", "--mem=1000"], NOBODY)
    if restart_midway:
        wait_until(lambda: a.keyed(f"jobs/{job}/efficiency")["cpu_used_ms"] > 5000, timeout=60)
        restart(a, b)
    slurm.wait_idle(120)
    user, theirs = wait_until(lambda: from_sacct(slurm, job), "sacct to have it", interval=0.2)

    def record():
        found = [node.keyed(f"jobs/{job}/efficiency") for node in (a, b)]
        return found[0] == found[1] and found[0]["state"] != "running" and found[0]

    ours = wait_until(record, "both nodes to agree")
    print(f"  {name}{', with a restart midway' if restart_midway else ''}")
    report.check("user and state", (ours["user"], ours["state"]) == (user, "completed"))
    known = {"cpu_used_ms": cpu_seconds * 1e3, "memory_peak_bytes": megabytes * MB}
    for source, figures in (("sacct", theirs), ("its known size", known)):
        for key, value in figures.items():
            report.figure(f"{key}, off {source}", abs(ours[key] / value - 1) * 100, "%", at_most=5)

    def findings():
        return [row["rule"] for row in b.table(f"jobs/{job}/diagnosis")]

    report.check(f"idle_node only if it has one: {' '.join(findings())}",
                 ("idle_node" in findings()) == (name == "idle node"))
    before = findings()
    restart(a, b)
    report.check("the same after a restart", wait_until(record) == ours and findings() == before)


def measure(_, report):
    # With Contain a job has a cgroup on all of its nodes throughout; without, only during steps.
    for settings, name, restart_midway in ((GATHERER, "uneven", False),
                                           ("PrologFlags=Contain\n", "idle node", True)):
        with Bed() as bed:
            cluster = slurm_cluster(bed, settings=settings, accounting=True)
            measure_job(report, name, *cluster, restart_midway)
