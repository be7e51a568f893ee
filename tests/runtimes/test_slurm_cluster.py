"""Real Slurm jobs on two nodes, read from every node of a cluster, as a support desk would."""

import json

import pytest

from harness import NOBODY, wait_until
from harness.nats import slurm_cluster

MB = 1 << 20


def rules(node, place):
    return [row["rule"] for row in node.table(f"{place}/diagnosis")]


def ended(node, job, nodes=1):
    """Its `efficiency`, once all of it has arrived."""
    def record():
        found = node.keyed(f"jobs/{job}/efficiency")
        return found["state"] != "running" and found["nodes"] == nodes and found

    return wait_until(record, f"job {job} to end", timeout=40, interval=0.05)


def check_a_job_with_an_idle_node(slurm, a, b):
    """Its second node only prints, which srun's node must not take for a slow network."""
    tasks = ("[ $SLURM_NODEID = 0 ] && ./work name toucher touch 100 && exec ./work burn 1; "
             "while ! [ -e go ]; do echo; sleep 0.3; done")
    job = slurm.submit(f"srun sh -c '{tasks}'", ["--nodes=2", "--mem=400"], NOBODY)

    def running():
        row = b.rows("cluster/jobs", "job")[int(job)]
        return (row["state"], row["cpus"], row["user"]) == ("running", 2, "nobody")

    wait_until(running, "the job to be in the other node's table")
    wait_until(lambda: a.rows(f"jobs/{job}/commands", "command")["work"]["cpu_ms"] > 900)
    spans = {row["metric"]: row["span"] for row in b.table(f"jobs/{job}/quantiles")}
    assert (spans["cpu_percent"], spans["cpu_time_ms"]) == ("recent", "total")
    assert b.list("jobs") == [job]
    wait_until(lambda: "work" not in a.rows(f"containers/slurm-{job}/top", "command"))
    (slurm.folder / "go").touch()

    for node in (a, b):
        record = ended(node, job, nodes=2)
        assert (record["user"], record["state"], record["cpus"]) == ("nobody", "completed", 2)
        assert record["memory_requested_bytes"] == 800 * MB
        assert record["memory_peak_bytes"] == pytest.approx(103 * MB, rel=0.05)
        commands = node.rows(f"jobs/{job}/commands", "command")
        assert commands["toucher"]["memory_peak_mb"] == pytest.approx(101, rel=0.02)
        assert (commands["work"]["count"], commands["work"]["cpu_ms"]) == \
            pytest.approx((1, 1000), rel=0.05)
        assert record["cpu_used_ms"] == pytest.approx(
            sum(row["cpu_ms"] for row in commands.values()), rel=0.05)
        assert record["wasted_cpu_ms"] == 2 * record["elapsed_ms"] - record["cpu_used_ms"]
        assert node.keyed(f"jobs/{job}/info")["uid"] == NOBODY

        spread = node.rows(f"jobs/{job}/quantiles", "metric")
        assert {row["span"] for row in spread.values()} == {"total"}
        assert spread["memory_mb"]["max"] == pytest.approx(103, rel=0.05)
        assert spread["network_ms"]["max"] < 50

    last_run = f"nodes/a/exited/slurm-{job}"
    wait_until(lambda: b.list("nodes/a/exited") == [f"slurm-{job}"])
    assert b.keyed(f"{last_run}/info")["uid"] == NOBODY
    assert b.keyed(f"{last_run}/processor_info")["cpu_count"] == 1
    memory = b.keyed(f"{last_run}/memory_stat")
    assert memory["peak_bytes"] == pytest.approx(103 * MB, rel=0.05)
    assert memory["limit_bytes"] == 400 * MB
    assert "idle_node" in rules(b, f"jobs/{job}")
    assert "network_bound" not in rules(b, last_run) + rules(b, f"jobs/{job}")
    return job


@pytest.mark.timeout(300)
def test_jobs_are_accounted_for_on_every_node(bed):
    slurm, a, b = slurm_cluster(bed)
    first = check_a_job_with_an_idle_node(slurm, a, b)

    # All that can run side by side do.
    forgot_srun = slurm.queue("./work spin 2.1", ["--nodes=2", "--mem=2000"], NOBODY)
    array = slurm.queue("sleep 0.4; exit $((SLURM_ARRAY_TASK_ID == 3))", ["--array=1-3"], NOBODY)
    killed = slurm.queue("srun ./work touch 200; true", ["--mem=50"])
    pinned = slurm.queue("srun taskset -c 0 ./work spin 2.2", ["--ntasks=2", "--nodes=1"], NOBODY)
    slurm.wait_idle()

    record = ended(b, forgot_srun, nodes=2)
    assert (record["cpus"], record["idle_nodes"]) == (2, 1)
    assert record["memory_requested_bytes"] == 4000 * MB
    assert {"idle_node", "memory_overallocated"} <= set(rules(b, f"jobs/{forgot_srun}"))
    assert (ended(b, killed)["state"], ended(b, killed)["user"]) == ("oom", "root")
    ended(b, pinned)
    findings = rules(b, f"jobs/{pinned}")
    assert "pinned_together" in findings and "oversubscribed" not in findings
    assert ended(b, array)["array_task"] == 3

    def tables(node):
        return [node.table(f"cluster/{name}") for name in ("jobs", "users", "arrays")]

    def complete():
        jobs = tables(a)[0]
        return len(jobs) == 7 and "running" not in [row["state"] for row in jobs]

    wait_until(lambda: complete() and tables(a) == tables(b), "both to have the same tables")
    jobs, users, arrays = before = tables(a)
    waste = [row["wasted_cpu_ms"] for row in jobs]
    assert waste == sorted(waste, reverse=True)
    for row in jobs:
        record = a.keyed(f"jobs/{row['job']}/efficiency")
        assert {key: record[key] for key in row if key in record} == \
            {key: row[key] for key in row if key not in ("job", "started", "diagnosis")}
        if record["nodes"] == 1 or row["job"] == int(forgot_srun):
            assert row["diagnosis"] == rules(a, f"jobs/{row['job']}")[0]
    assert {row["user"]: (row["jobs"], row["failed"]) for row in users} == \
        {"nobody": (6, 1), "root": (1, 1)}
    assert sum(row["wasted_cpu_ms"] for row in users) == sum(waste)
    assert [(row["array_job"], row["jobs"], row["failed"]) for row in arrays] == \
        [(int(array), 3, 1)]

    records = {name: a.read(f"jobs/{first}/{name}")
               for name in ("efficiency", "commands", "diagnosis")}
    assert json.loads(a.read(f"jobs/{first}/profile.json"))["efficiency"]["cpus"] == 2
    a.stop()
    a.start()
    wait_until(lambda: tables(a) == before, "the tables to be as before")
    assert {name: a.read(f"jobs/{first}/{name}") for name in records} == records
