"""Other nodes' events, in their own directories, in a job and in the cluster."""

import shutil
from pathlib import Path

import pytest

from harness import BUILD, wait_until
from harness.events import Follower, Stepper, await_event, events, limits
from harness.nats import Hub, Server, job_cgroup, start_node, wait_joined

pytestmark = pytest.mark.root


def job_stepper(node):
    stepper = Stepper(node, job_cgroup(node.cgroups, 7), "slurm-7")
    wait_until(lambda: node.value("containers/slurm-7/uptime") > 300, "its setting up")
    return stepper


def test_a_follower_gets_every_nodes_events_once_whatever_fails(bed):
    server = Server(bed).start()
    near, far = (start_node(bed, name, server.url,
                            program=Path(shutil.copy(BUILD / "profilefs", bed.folder())))
                 for name in ("near", "far"))
    wait_joined(near, far)
    here, there = job_stepper(near), job_stepper(far)
    Stepper(far, far.cgroups.child("bystander"), "bystander")
    pacer = Follower(bed, far.mount / "events")
    there.step_seen(pacer, 150)  # more than one message holds
    followers = {folder: Follower(bed, near.mount / folder / "events") for folder in (
        "cluster", "jobs/7", "nodes/far", "nodes/far/containers/slurm-7")}

    def check():
        for folder, follower in followers.items():
            own, other = (None, "slurm-7") if "far" in folder else ("slurm-7", "far/slurm-7")
            rows = follower.await_rows(
                lambda rows: len(limits(rows, other)) >= len(there.made)
                and (not own or len(limits(rows, own)) >= len(here.made)), seconds=30)
            assert limits(rows, other) == there.made, folder
            assert not own or limits(rows, own) == here.made, folder

    for failure in (lambda: None, near.kill_worker, far.kill_worker, near.upgrade, far.upgrade):
        there.step_seen(pacer)
        here.step()
        failure()
        check()

    server.kill()
    there.step_seen(pacer)
    here.step()
    followers["cluster"].await_rows(lambda rows: limits(rows, "slurm-7") == here.made)
    server.start()
    check()

    assert limits(events(near, "cluster"), "far/slurm-7") == there.made
    assert {row["name"] for row in events(near, "jobs/7")} == {"slurm-7", "far/slurm-7"}
    await_event(near, "far/bystander", "start", folder="cluster")
    assert not events(near, ".", "bystander")
    assert events(near, "nodes/far", "slurm-7", "limit") == events(far, ".", "slurm-7", "limit")
    wait_until(lambda: far.status()["cluster_outbox"] == 0)
    far.stop()
    assert limits(events(near, "nodes/far")) == there.made


def batch(node, after, *messages):
    return {"version": 1, "node": node, "after": f"{after:016x}", "events": [
        {"number": f"{after + place:016x}", "time": 1e9, "severity": 0, "event": "limit",
         "audiences": 31, "uid": 0, "name": "web", "job": "", "cgroup": "/web", "message": message}
        for place, message in enumerate(messages, 1)]}


def test_a_member_can_send_its_own_events_and_no_others(bed):
    hub = Hub(bed)
    hub.accounts("trust", "hub")
    hub.accounts("add", "member", "rogue")
    hub.servers[0].start()
    trusted, member = hub.start_node("hub"), hub.start_node("member")
    wait_joined(trusted, member)
    follower = Follower(bed, member.mount / "cluster/events")
    follower.read()
    job_stepper(member).step()
    for folder in "cluster", "jobs/7":
        await_event(trusted, "member/slurm-7", "limit", folder=folder)
    assert member.status()["cluster_permissions"] == "ok"

    rogue = hub.client("rogue")
    rogue.publish(f"profilefs.jobs.events.hub.{1:016x}", batch("hub", 1, "forged"))
    assert any(words[0] == "-ERR" for words in rogue.flush())
    rogue.publish(f"profilefs.jobs.events.rogue.{1:016x}", batch("hub", 1, "forged"))
    rogue.publish(f"profilefs.jobs.events.rogue.{2:016x}", batch("rogue", 2, "one", "two\nlines"))
    rogue.publish(f"profilefs.jobs.events.rogue.{3:016x}", batch("rogue", 3, "again", "three"))
    rogue.flush()
    rows = follower.await_rows(lambda rows: "three" in [row["message"] for row in rows])
    assert [(row["name"], row["message"]) for row in rows if "/web" in row["name"]] == [
        ("rogue/web", "one"), ("rogue/web", "two\\x0alines"), ("rogue/web", "three")]
    assert member.status()["cluster_bad_messages"] >= 1
