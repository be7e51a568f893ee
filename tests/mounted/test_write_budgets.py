"""What one tenant writes takes nothing from another: counters, spans and finished jobs."""

import errno
import os
import shutil
from pathlib import Path

import pytest

from harness import BUILD, NOBODY, run, wait_until
from harness.nats import Server, job_cgroup, start_node, wait_joined
from harness.reporters import Reporter, delegate, runtime_container
from harness.runs import await_finished
from harness.stores import open_store
from mounted.traces import Span

pytestmark = pytest.mark.root


def statsd_bytes(daemon):
    lines = daemon.read_bytes("metrics.prom").splitlines(keepends=True)
    return sum(len(line) for line in lines if line.startswith(b"profilefs_statsd"))


@pytest.mark.parametrize("tenant", ["user", "container"])
def test_a_tenant_has_one_budget_over_all_its_cgroups(bed, daemon, cgroups, tenant):
    parent = delegate(cgroups, "user") if tenant == "user" else runtime_container(cgroups, 1)
    groups = [runtime_container(parent, 2 + number) for number in range(3)]
    # Each writes as another UID, as a rootless container's processes do.
    reporters = [Reporter(bed, daemon, cgroup=group, user=100000 + number)
                 for number, group in enumerate(groups)]
    assert [reporter.report(1000) for reporter in reporters] == [1000, 1000, 0]
    assert daemon.status()["statsd_refused"] == 1
    assert reporters[0].report(10) == 10
    assert Reporter(bed, daemon, cgroup=cgroups.child("roots")).report(1000) == 1000

    daemon.kill_worker()
    assert reporters[2].report(1) == 0
    groups[0].remove()
    wait_until(lambda: reporters[2].report(1), "the room to be given back")
    assert reporters[2].report(1000) == 1000


def test_many_users_leave_metrics_and_room_for_others(bed, daemon, cgroups):
    """With its escapes, each of these names takes 5 KiB of metrics.prom."""
    def report_as(user):
        group = delegate(cgroups, f"user{user}", user).child("a")
        return Reporter(bed, daemon, cgroup=group).report(1000, length=255, pad="\1")

    first = report_as(2000)
    assert 1.8 * 2**20 < statsd_bytes(daemon) <= 2 << 20
    taken = [report_as(user) for user in range(2001, 2007)]
    assert first == taken[-4] > taken[-3] > taken[-2] > taken[-1] > 0
    assert statsd_bytes(daemon) <= 12 << 20
    assert Reporter(bed, daemon, cgroup=cgroups.child("roots")).report(1000, length=255) == 1000


def test_a_longer_container_name_needs_room_too(bed, daemon, cgroups):
    """Each line of metrics.prom repeats it. A clash with one of root's makes it longer."""
    user = delegate(cgroups, "user")
    renamed, other = (Reporter(bed, daemon, cgroup=user.child(name)) for name in "ab")
    assert renamed.report(1000, length=255) == 1000
    assert 0 < other.report(1000, length=255) < 1000
    whole = statsd_bytes(daemon)
    cgroups.child("user-a").work("ready sleep").ready()
    (name,) = wait_until(lambda: set(daemon.list("containers")) - {"user-a", "user-b"})
    assert statsd_bytes(daemon) < whole / 2 and daemon.status()["statsd_left_out"] == 1
    assert len(daemon.keyed(f"containers/{name}/counters")) == 4000
    user.child("b").remove()
    wait_until(lambda: whole / 2 < statsd_bytes(daemon) < whole, "room for the name")


def test_users_leave_root_its_names_on_the_node(bed, daemon):
    taken = [Reporter(bed, daemon, user=user).report(1001, kind="c", length=length)
             for user, length in ((2001, 10), (2002, 11), (2003, 12), (0, 13))]
    assert taken == [1000, 1000, 200, 1000]
    daemon.kill_worker()
    assert Reporter(bed, daemon, user=2003).report(1, kind="g") == 0
    assert len(daemon.keyed("node/counters")) == 3200


def test_runs_that_end_too_often_have_no_counters_and_never_too_few(bed, daemon, cgroups):
    heavy, light = delegate(cgroups, "user").child("a"), cgroups.child("roots")
    first = Reporter(bed, daemon, cgroup=heavy)
    first.report(1000, spread=255)
    first.process.end()

    def run_once(group, name):
        """Gives the counters of that run."""
        before = len(daemon.table(f"containers/{name}/restart_history"))
        reporter = Reporter(bed, daemon, cgroup=group)
        reporter.report(2)
        reporter.process.end()
        await_finished(daemon, name, before + 1)
        return daemon.keyed(f"exited/{name}/counters")

    await_finished(daemon, "user-a", 1)
    for _ in range(40):
        counters = run_once(heavy, "user-a")
        if daemon.status()["statsd_left_out"]:
            break
        assert counters["ms0.count"] == 1
    assert counters == {}
    assert daemon.keyed("containers/user-a/counters")["ms2.count"] == 255
    light.work("ready sleep").ready().end()
    await_finished(daemon, "roots", 1)
    assert run_once(light, "roots")["ms0.count"] == 1


def test_counters_outlive_an_upgrade_to_another_build(bed, cgroups):
    program = Path(shutil.copy(BUILD / "profilefs", bed.folder()))
    daemon = bed.daemon(program=program)
    parent = runtime_container(cgroups, 1)
    gone = Reporter(bed, daemon, cgroup=cgroups.child("gone"))
    reporters = [Reporter(bed, daemon, cgroup=runtime_container(parent, 2 + number))
                 for number in range(3)]
    assert [reporter.report(1000) for reporter in reporters] == [1000, 1000, 0]
    gone.process.end()
    cgroups.child("gone").remove()  # so that the next build gives out other slots
    Reporter(bed, daemon).report(3, kind="g")
    before = {line for line in daemon.read("metrics.prom").splitlines() if "_statsd_" in line}

    daemon.upgrade()
    assert daemon.status()["statsd_refused"] == 0, "the worker's state was kept"

    after = {line for line in daemon.read("metrics.prom").splitlines() if "_statsd_" in line}
    assert after == before and len(before) > 8000
    assert reporters[2].report(1) == 0


def test_a_user_cannot_push_out_roots_spans(bed):
    daemon = bed.daemon(no_bpf=True)
    with Span(daemon, "mine") as mine:
        with pytest.raises(OSError) as refusal:
            os.write(mine.descriptor, b"- a\n" * 1025)
        assert refusal.value.errno == errno.ENOSPC
    run("sh", "-c", 'exec >"$0"; for i in $(seq 33); do printf "%s\\n" "$1"; done',
        daemon.mount / "self/span", "\n".join(["- a"] * 256), user=NOBODY, timeout=120)
    daemon.kill_worker()
    listed = daemon.list("requests")
    assert mine.trace in listed and len(listed) == 8193


def test_ended_members_of_a_users_jobs_have_a_budget(bed, daemon, cgroups):
    """A job's counters go, as its sums would be too low. Another owner's stay."""
    def end_a_member(parent, job, name):
        job_cgroup(parent, job).work("ready sleep").ready()
        brief = parent.child(f"slurm_b/uid_0/job_{job}")
        reporter = Reporter(bed, daemon, cgroup=brief)
        wait_until(lambda: reporter.report(1), "room")
        assert reporter.report(1000) == 1000
        wait_until(lambda: len(daemon.table(f"jobs/{name}/members")) == 2, "two members")
        brief.remove()
        wait_until(lambda: "exited" in daemon.read(f"jobs/{name}/members"), "one to end")
        return len(daemon.keyed(f"jobs/{name}/counters"))

    user = delegate(cgroups, "user")
    assert [end_a_member(user, job, f"{job}@{NOBODY}") for job in range(6)] == [4000] * 5 + [0]
    assert end_a_member(cgroups, 7, "7") == 4000
    job_cgroup(user, 0).remove()
    wait_until(lambda: daemon.keyed(f"jobs/0@{NOBODY}/info")["state"] == "exited")
    assert end_a_member(user, 8, f"8@{NOBODY}") == 4000


def test_finished_jobs_are_stored_under_their_tenant(daemon, cgroups):
    """The store shares its room out among the owners."""
    parents = [cgroups, delegate(cgroups, "user"), runtime_container(cgroups, 1),
               delegate(runtime_container(cgroups, 1), "user", 2001)]
    names = []
    for number, parent in enumerate(parents, 1):
        member = job_cgroup(parent, number).work("ready sleep").ready()
        (name,) = wait_until(lambda: set(daemon.list("jobs")) - set(names), "the job")
        names.append(name)
        member.end()
        wait_until(lambda: daemon.keyed(f"jobs/{name}/info")["state"] == "exited")
    daemon.stop()
    with open_store(daemon.state_dir) as store:
        owners = dict(store.sql("SELECT name, owner FROM records WHERE collection = 'jobs'"))
    roots, users, containers, nested_users = (owners[name] for name in names)
    assert (roots, users) == (0, NOBODY) and containers not in (0, NOBODY)
    assert nested_users == containers
    daemon.start()
    assert all(daemon.keyed(f"jobs/{name}/info")["state"] == "exited" for name in names)


def test_a_users_finished_job_reaches_the_cluster(bed):
    server = Server(bed).start()
    here, there = (start_node(bed, name, server.url) for name in "ab")
    wait_joined(here, there)
    reporter = Reporter(bed, there, cgroup=job_cgroup(delegate(there.cgroups, "user"), 7))
    reporter.report(1, kind="c")
    reporter.process.end()
    wait_until(lambda: here.keyed(f"jobs/7@{NOBODY}/info")["state"] == "exited")
    assert here.keyed(f"jobs/7@{NOBODY}/counters") == {"c0": 1}
