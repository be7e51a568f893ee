"""profilefs-run in the step of a real Slurm job, for a user who can make no cgroup."""

import json
import shutil

import pytest

from harness import BUILD, NOBODY, WORK


@pytest.mark.timeout(300)
def test_each_task_of_a_step_gets_its_own_report(bed, daemon):
    slurm, folder = bed.slurm(), bed.folder(owner=NOBODY)
    runner, work = (shutil.copy(program, folder) for program in (BUILD / "profilefs-run", WORK))
    script = (f"exec {runner} --mount {daemon.mount} --json -o {folder}/$SLURM_PROCID "
              f"{work} touch $((20 + 40 * SLURM_PROCID)) threads 2 burn 0.$((1 + SLURM_PROCID))")
    slurm("srun", "--ntasks=2", "--overcommit", "--mem=200", "setpriv", f"--reuid={NOBODY}",
          f"--regid={NOBODY}", "--clear-groups", "sh", "-c", script, timeout=120)
    for task in 0, 1:
        profile = json.loads((folder / str(task)).read_text())
        assert (profile["info"]["runtime"], profile["info"]["uid"]) == ("slurm", NOBODY)
        assert profile["memory_stat"]["limit_bytes"] == 200 << 20
        assert profile["memory_stat"]["peak_bytes"] >> 20 == pytest.approx(21 + 40 * task, abs=2)
        running, = (row["total_ms"] for row in profile["blocked"] if row["state"] == "running")
        assert running == pytest.approx(profile["cpu_stat"]["usage_us"] / 1e3, rel=0.25)
        assert running >= 190 * (1 + task) and profile["whatif"] and profile["whatif_cpus"]
