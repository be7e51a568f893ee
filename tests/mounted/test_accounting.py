"""`efficiency`, `commands` and the tables of jobs, on cgroups laid out as Slurm's are."""

import shutil
import subprocess

import pytest

from harness import CPUS, NOBODY, WORK, parse_table, run, wait_until
from harness.tenants import as_user, with_procfs

pytestmark = pytest.mark.root

MB = 1 << 20
OTHER_USER = 4321


def ended(daemon, job):
    return wait_until(lambda: (record := daemon.keyed(f"jobs/{job}/efficiency"))["state"]
                      != "running" and record, "the job to end")


@pytest.mark.parametrize("no_bpf", [False, True])
def test_a_job_keeps_its_peak_and_its_time_through_a_restart(bed, cgroups, no_bpf):
    """It is laid out as on cgroup v2, where only its processes tell whose it is."""
    daemon = bed.daemon(no_bpf=no_bpf)
    cgroup = cgroups.child("slurmstepd.scope/job_7")
    cgroup.set_memory_limit(400)
    script = '"$0" touch 100 burn 0.3; echo ready; read line; "$0" burn 0.1'
    shell = cgroup.spawn("sh", "-c", script, shutil.copy(WORK, bed.folder()), user=NOBODY,
                         stdin=subprocess.PIPE,
                         env={"SLURM_JOB_ID": "7", "SLURM_CPUS_ON_NODE": "1"}).ready()
    wait_until(lambda: daemon.keyed("jobs/7/efficiency")["cpus"] == 1)
    assert 'profilefs_job_cpus{container="slurm-7"} 1\n' in daemon.read("metrics.prom")
    wait_until(lambda: daemon.table("jobs/7/history"), "a sample")
    daemon.stop()
    daemon.start()
    shell.communicate("\n")

    record = ended(daemon, 7)
    assert (record["user"], record["cpus"], record["nodes"]) == ("nobody", 1, 1)
    assert record["state"] == ("exited" if no_bpf else "completed")
    assert record["cpu_used_ms"] == pytest.approx(cgroup.cpu_usage_us() / 1000, rel=0.05)
    assert record["memory_peak_bytes"] == pytest.approx(100 * MB, rel=0.05)
    assert record["memory_efficiency_percent"] == pytest.approx(25, rel=0.05)
    (row,) = daemon.table("cluster/jobs")
    assert (row["job"], row["wasted_cpu_ms"]) == (7, record["wasted_cpu_ms"])


def test_a_job_holds_no_cpu_while_it_is_suspended(daemon, cgroups):
    job = cgroups.child("slurmstepd.scope/job_9")
    job.work("ready sleep", env={"SLURM_JOB_ID": "9", "SLURM_CPUS_ON_NODE": "1"}).ready()
    wait_until(lambda: daemon.keyed("jobs/9/efficiency")["cpus"] == 1)
    job.freeze()
    first = wait_until(lambda: (record := daemon.keyed("jobs/9/efficiency"))["state"] == "frozen"
                       and record, "the freeze")
    later = wait_until(lambda: (record := daemon.keyed("jobs/9/efficiency"))["elapsed_ms"]
                       > first["elapsed_ms"] + 1500 and record, "more windows")
    assert later["wasted_cpu_ms"] == pytest.approx(first["wasted_cpu_ms"], abs=10)


def test_a_job_that_is_not_confined_and_does_not_tell_its_size_has_none(daemon, cgroups):
    cgroups.child("slurmstepd.scope/job_10").work("ready sleep", env={}).ready()
    record = wait_until(lambda: (record := daemon.keyed("jobs/10/efficiency"))["elapsed_ms"] > 6500
                        and record, "Slurm's time to set it up")
    assert record.get("cpus") is None and record.get("wasted_cpu_ms") is None


def test_the_peak_outlasts_a_removed_container_and_the_efficiency_leaves_out_cache(daemon, podman):
    options = ["--label", "profilefs.job=etl", "--cpus", "0.5", "--memory", "300m"]
    podman.start("etl", "sh", "-c", "head -c 40000000 /dev/zero >/file; sync /file; "
                 "while ! [ -e /go ]; do sleep 0.05; done; exec work touch 60",
                 options=[*options, "--rm"])
    wait_until(lambda: daemon.keyed("containers/etl/memory_stat")["file_bytes"] > 35 * MB)
    wait_until(lambda: daemon.table("containers/etl/history"), "a sample")
    run("touch", f"/proc/{podman.pid('etl')}/root/go")

    record = ended(daemon, "label-etl")
    assert record["cpus"] == 0.5
    assert record["memory_requested_bytes"] == 300 * MB
    assert record["memory_peak_bytes"] == pytest.approx(60 * MB, abs=6 * MB)
    memory = wait_until(lambda: daemon.keyed("exited/etl/memory_stat"))
    assert memory["peak_bytes"] == pytest.approx(100 * MB, abs=8 * MB)
    assert memory["limit_bytes"] == 300 * MB


def test_commands_add_up_and_follow_the_access_rules(daemon, cgroups):
    job = cgroups.child(f"slurm/uid_{NOBODY}/job_8")
    job.work("name own ready sleep", user=NOBODY).ready()
    job.work("name secret-live ready sleep", user=OTHER_USER).ready()
    daemon.wait_listed("slurm-8")
    # It must outgrow this process, which it is a copy of until its exec.
    job.work("name secret-ended touch 400 burn 0.1", user=OTHER_USER).wait()
    job.work("name own forks 3 burn 0.05", user=NOBODY).wait()
    job.work("name own burn 0.2", user=OTHER_USER).wait()
    daemon.kill_worker()

    places = ["containers/slurm-8", "jobs/8"]
    for place in places:
        rows = daemon.rows(f"{place}/commands", "command")
        assert {name: row["count"] for name, row in rows.items()} == \
            {"own": 5, "secret-ended": 1, "secret-live": 1}
        assert rows["secret-ended"]["memory_peak_mb"] == pytest.approx(401, abs=2)
        assert rows["own"]["cpu_ms"] > 340

    def read(path, *prefix):
        return run(*prefix, *as_user(NOBODY), "cat", daemon.mount / path, check=False)

    def check_hidden(place):
        hiding = with_procfs("hidepid=2")
        assert {row["command"]: row["blocked_ms"]
                for row in parse_table(read(f"{place}/commands").stdout)} == \
            {"own": None, "secret-ended": None, "secret-live": None}
        assert [(row["command"], row["count"])
                for row in parse_table(read(f"{place}/commands", *hiding).stdout)] == [("own", 4)]
        assert '"own"' in (document := read(f"{place}/profile.json", *hiding).stdout)
        assert "secret" not in document

    for place in places:
        check_hidden(place)
    job.kill()
    ended(daemon, 8)
    daemon.wait_empty("slurm-8")
    for place in ("exited/slurm-8", "node/exited/slurm-8", "jobs/8"):
        check_hidden(place)

    # The rows of the tables are for those who may open the jobs' directories.
    confined = ["unshare", "--pid", "--fork"]
    for path in ("cluster/jobs", "cluster/users", "cluster/arrays", "jobs/8/efficiency",
                 "jobs/8/commands", "node/exited/slurm-8/commands"):
        assert read(path).returncode == 0
        assert path.endswith("commands") or read(path).stdout == daemon.read(path)
        assert "No such file" in read(path, *confined).stderr


def test_more_commands_than_are_kept_stay_in_the_sums_and_a_new_run_starts_anew(daemon, cgroups):
    cgroup = cgroups.child("a")
    holder = cgroup.work("name holder ready sleep").ready()
    daemon.wait_listed("a")
    cgroup.spawn("sh", "-c", 'for n in $(seq 80); do "$0" name c$n; done; "$0" name late burn 0.1',
                 WORK).wait()
    rows = daemon.table("containers/a/commands")
    assert (len(rows), rows[0]["command"], rows[-1]["command"]) == (64, "late", "(rest)")
    assert sum(row["count"] for row in rows) == 80 + len(["holder", "sh", "seq", "late"])

    holder.end()
    daemon.wait_listed("a", "exited")
    cgroup.work("name next ready sleep").ready()
    wait_until(lambda: list(daemon.rows("containers/a/commands", "command")) == ["next"])


@pytest.mark.skipif(len(CPUS) < 2, reason="it needs a CPU to leave unused")
def test_threads_are_pinned_together_only_if_it_has_other_cpus(daemon, cgroups):
    narrow = cgroups.child("slurm/uid_0/job_1")
    narrow.set_cpus(CPUS[0])
    narrow.work("forks 3 spin")
    cgroups.child("slurm/uid_0/job_2").work("forks 3 spin", cpus=CPUS[1])

    def pinned(job):
        trends = daemon.keyed(f"containers/slurm-{job}/trends")
        return trends.get("pinned_threads"), trends.get("pinned_cpus")

    wait_until(lambda: pinned(2) == (3, 1) and daemon.table("containers/slurm-1/history"))
    assert pinned(1) == (None, None)
