"""Real Slurm jobs on cgroup v2, under systemd in a guest."""

import shutil

import pytest

from harness import NOBODY, WORK, parse_keyed, wait_until
from harness.slurm_v2 import SlurmOnV2
from mounted.outputs import advice_of, limits_of
from mounted.test_podman import check_waits

pytestmark = [pytest.mark.guest_only, pytest.mark.timeout(300)]


@pytest.fixture(scope="module")
def daemon(module_bed):
    return module_bed.daemon(cgroup_root="/system.slice", window=3)


@pytest.fixture(scope="module")
def slurm(module_bed, daemon):
    slurm = SlurmOnV2(module_bed)
    shutil.copy(WORK, slurm.folder)  # where every user can reach it
    return slurm


def listed(daemon):
    return [name for name in daemon.list("containers") if not name.endswith(".service")]


def test_a_users_job_is_one_container_with_all_its_steps(slurm, daemon):
    job = slurm.submit(f"cp {daemon.mount}/self/info own; ./work touch 30 sleep & "
                       "srun ./work touch 60 threads 2 spin", ["--mem=300", "--ntasks=1"],
                       user=NOBODY)
    name, cgroup = f"slurm-{job}", slurm.cgroup(job)
    wait_until(lambda: any(row["memory_mb"] >= 60 and
                           len(daemon.table(f"tasks/{row['pid']}/threads")) == 2
                           for row in daemon.table(f"containers/{name}/top")), "the step",
               timeout=40, interval=1)
    assert {"step_batch", "step_0"} <= {path.name for path in cgroup.directory().iterdir()}
    assert listed(daemon) == [name]
    info = daemon.keyed(f"containers/{name}/info")
    assert (info["runtime"], info["job"], info["batch"]) == ("slurm", int(job), 1)
    assert parse_keyed((slurm.folder / "own").read_text())["name"] == name
    assert len(daemon.table(f"jobs/{job}/members")) == 1

    assert daemon.value(f"containers/{name}/memory_mb") == pytest.approx(
        cgroup.working_set_bytes() >> 20, abs=3)
    assert daemon.keyed(f"containers/{name}/memory_stat")["limit_bytes"] == 300 << 20
    assert daemon.keyed(f"containers/{name}/processor_info")["cpus_allowed"] in (0, 1)
    assert sorted(map(int, daemon.list(f"containers/{name}/tasks"))) == cgroup.pids()
    check_waits(daemon, name, cgroup)

    slurm("scancel", job)
    wait_until(lambda: listed(daemon) == [], "the job to go", timeout=40, interval=0.5)
    assert daemon.keyed(f"jobs/{job}/efficiency")["cpu_used_ms"] > 1000


def test_a_job_that_outgrows_its_memory_ends_as_slurm_says(slurm, daemon):
    job = slurm.submit("exec ./work touch 200", ["--mem=50"])
    wait_until(lambda: "JobState=OUT_OF_MEMORY" in slurm("scontrol", "show", "job", job).stdout,
               "Slurm's verdict", timeout=40, interval=1)
    daemon.wait_listed(f"slurm-{job}", "exited")
    assert daemon.keyed(f"exited/slurm-{job}/info")["reason"] == "oom"
    assert "oom_killed" in daemon.rows(f"jobs/{job}/diagnosis", "rule")
    assert (50, "work") in [(row["limit_mb"], row["command"])
                            for row in daemon.table("node/oom_history")]


def test_a_job_ends_with_its_scripts_status(slurm, daemon):
    job = slurm.submit("./work burn 0.2; exit 3")
    wait_until(lambda: "ExitCode=3:0" in slurm("scontrol", "show", "job", job).stdout,
               "Slurm's verdict", timeout=40, interval=1)
    daemon.wait_listed(f"slurm-{job}", "exited")
    assert daemon.keyed(f"exited/slurm-{job}/info")["reason"] == "exit:3"


def test_advice_can_be_pasted_into_a_script(bed, slurm):
    daemon = bed.daemon(cgroup_root="/system.slice", window=1)
    command = "exec ./work touch 40 sleep"
    job = slurm.submit(command, ["--mem=300"])
    lines, limits = advice_of(daemon.read, f"slurm-{job}")
    slurm("scancel", job)
    assert [line.split("=")[0] for line in lines] == ["#SBATCH --cpus-per-task", "#SBATCH --mem"]

    (slurm.folder / "sized").write_text("\n".join(["#!/bin/sh", *lines, command, ""]))
    job = slurm("sbatch", "--parsable", "sized").stdout.strip()
    wait_until(lambda: daemon.value(f"containers/slurm-{job}/memory_mb") >= 40, timeout=60)
    assert "CPUs/Task=1" in slurm("scontrol", "show", "job", job).stdout
    assert limits_of(daemon.read, f"slurm-{job}")["memory_limit_bytes"] == \
        limits["memory_limit_bytes"]
    slurm("scancel", job)
