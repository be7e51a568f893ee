"""A real Slurm job, which on cgroup v1 has cgroups in only some hierarchies."""

import pytest

from harness import WORK, wait_until
from mounted.test_podman import check_waits


@pytest.mark.timeout(300)
def test_a_job_appears_under_its_id(bed, daemon):
    slurm = bed.slurm()
    job = slurm.submit(f"exec {WORK} touch 100 threads 2 spin", ["--mem=300", "--ntasks=1"])
    name, cgroup = f"slurm-{job}", slurm.cgroup(job)

    wait_until(lambda: daemon.list("containers") == [name], "the job alone to be listed")
    info = daemon.keyed(f"containers/{name}/info")
    assert (info["runtime"], info["job"]) == ("slurm", int(job))
    wait_until(lambda: cgroup.working_set_bytes() >> 20 >= 100, "the memory to be touched")
    wait_until(lambda: any(len(daemon.table(f"tasks/{row['pid']}/threads")) == 2
                           for row in daemon.table(f"containers/{name}/top")
                           if row["memory_mb"] >= 100), "the second thread")
    assert daemon.value(f"containers/{name}/memory_mb") == pytest.approx(100, abs=10)
    assert daemon.keyed(f"containers/{name}/memory_stat")["limit_bytes"] == 300 << 20
    assert sorted(map(int, daemon.list(f"containers/{name}/tasks"))) == cgroup.pids()
    check_waits(daemon, name, cgroup)

    slurm("scancel", job)
    wait_until(lambda: daemon.list("containers") == [], "the job to go", timeout=40)
