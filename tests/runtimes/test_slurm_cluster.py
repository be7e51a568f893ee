"""A real Slurm job, read from every node of a cluster."""

import pytest

from harness import WORK, wait_until
from harness.nats import Server, start_node, wait_joined


@pytest.mark.timeout(300)
def test_a_job_appears_under_its_id_on_every_node(bed):
    url = Server(bed).start().url
    compute = bed.daemon(node_name="compute", cluster=url)
    compute.name = "compute"
    nodes = [compute, *(start_node(bed, name, url) for name in ("login", "other"))]
    wait_joined(*nodes)
    slurm = bed.slurm()
    job = slurm.submit(f"exec {WORK} touch 100 burn 0.3 sleep", ["--mem=300", "--ntasks=1"])

    def members(node):
        return [(row["node"], row["container"], row["state"])
                for row in node.table(f"jobs/{job}/members")]

    def cpu_time_ms(node):
        return node.rows(f"jobs/{job}/quantiles", "metric")["cpu_time_ms"]["max"] or 0

    for node in nodes:
        wait_until(lambda: members(node) == [("compute", f"slurm-{job}", "running")]
                   and cpu_time_ms(node) >= 300, "the job to do its work")
        assert node.list("jobs") == [job]
        assert node.value(f"jobs/{job}/memory_mb") == pytest.approx(100, abs=10)

    slurm("scancel", job)
    for node in nodes:
        wait_until(lambda: members(node) == [("compute", f"slurm-{job}", "exited")],
                   "the job to end", timeout=40)
        assert cpu_time_ms(node) >= 300
