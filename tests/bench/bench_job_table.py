"""Reading the table of very many finished jobs, from a node's store and from a cluster."""

import time

from bench.report import medians, read_time
from harness import BUILD, Bed, run, wait_until
from harness.nats import Server, start_node

FILL = BUILD / "tests/tools/fill_jobs"
JOBS = 100_000
LINES_MAX = 262_144


def peak_mb(node):
    with open(f"/proc/{node.worker_pid()}/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) / 1024


def measure_reads(report, what, node, rows, at_most):
    began = time.monotonic()
    text = wait_until(lambda: b"(others)" not in (text := node.read_bytes("cluster/jobs"))[-300:]
                      and text, "the jobs to arrive", timeout=60)
    report.figure(f"{what}: first read", (time.monotonic() - began) * 1e3, "ms", at_most)
    later, users = medians(read_time(node.mount / "cluster/jobs"),
                           read_time(node.mount / "cluster/users"), rounds=3)
    report.figure("  later reads", later * 1e3, "ms", at_most)
    report.figure("  of users", users * 1e3, "ms", at_most)
    report.figure("  the worker's most memory", peak_mb(node), "MB")
    waste = [int(line.split()[8]) for line in text.splitlines()[1:]]
    report.check(f"  it has {len(waste):,} rows, most waste first",
                 rows * 0.999 <= len(waste) <= rows and waste == sorted(waste, reverse=True))
    report.check("  users has the same jobs",
                 sum(row["jobs"] for row in node.table("cluster/users")) == len(waste))


def standalone(bed, jobs):
    node = bed.daemon(window=10)
    node.stop()
    run(FILL, jobs, 1, node.state_dir, timeout=600)
    return node.start()


def clustered(bed, jobs, nodes):
    server = Server(bed).start()
    node = start_node(bed, "reader", server.url, window=10)
    wait_until(lambda: node.status()["cluster_streams"].startswith("ready"), "the streams")
    client = server.client()
    for line in run(FILL, jobs, nodes, text=False).stdout.splitlines():
        subject, message = line.split(b" ", 1)
        assert "error" not in client.request(subject.decode(), message)
    return node


def measure(_, report):
    for what, make, rows, at_most in (
            ("100,000 jobs in the store", lambda bed: standalone(bed, JOBS), JOBS, 1000),
            ("100,000 on other nodes", lambda bed: clustered(bed, JOBS, 1), JOBS, 1000),
            ("100,000 of two nodes each", lambda bed: clustered(bed, JOBS, 2), JOBS, 1000),
            ("1,000,000 in the store", lambda bed: standalone(bed, 10 * JOBS), LINES_MAX, None),
            ("1,000,000 on other nodes", lambda bed: clustered(bed, 10 * JOBS, 1), LINES_MAX,
             None)):
        with Bed() as bed:
            measure_reads(report, what, make(bed), rows, at_most)
