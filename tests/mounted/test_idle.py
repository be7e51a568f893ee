"""A wait for work is `idle`, and the other waits are time in which work was held up."""

import sys

import pytest

from harness import CPUS, need_program, wait_until, workload
from harness.services import App, Nginx, Postgres, Redis, command_for, postgres_program
from scheduling import blocked, favoured, traced
from scheduling import aside_fixture, cgroups_fixture, daemon_fixture  # noqa: F401
from waiters import assert_waits_on, shares

SUBJECT = "containers/a"
HELD_UP = ("lock", "network", "pipe")


@pytest.fixture
def group(cgroups):
    return cgroups.child("a")


def await_contention(daemon, subject):
    wait_until(lambda: "lock_contention" in daemon.rows(f"{subject}/diagnosis", "rule"),
               f"lock_contention in {subject}", timeout=30, interval=0.1)


def test_servers_that_were_parked_before_the_mount_are_idle(bed):
    root = favoured(bed.cgroups)
    servers = {"nginx": Nginx, "redis": Redis, "node": lambda group: App(group, "node"),
               "go": lambda group: App(group, "go")}
    for name, start in servers.items():
        start(root.child(name))
    root.child("pool").spawn(*command_for("threads.py"), "processes", 2, 0).ready()
    daemon = traced(bed.daemon())
    for name in (*servers, "pool"):
        subject = f"containers/{name}"
        daemon.wait_listed(name)
        wait_until(lambda: blocked(daemon, subject)["idle"] > 1000, f"{name} to be idle")
        found = shares(daemon, subject)
        assert found["idle"] > 0.6 and sum(found[state] for state in HELD_UP) < 0.03, (name, found)


def test_a_pool_that_waits_for_its_dispatcher_is_idle(daemon, group):
    group.spawn(*command_for("Threads.java"), "dispatch", 8, 2).ready()
    found = shares(daemon, SUBJECT, least_ms=25000)
    assert found["idle"] > 0.7 and found["lock"] < 0.03, found


@pytest.mark.parametrize("program, shape", [
    ("Threads.java", "hold"), ("threads.py", "hold"), ("threads.py", "compute")])
def test_threads_that_take_turns_at_a_lock_contend(daemon, group, program, shape):
    group.spawn(*command_for(program), shape, 8, 5).ready()
    await_contention(daemon, SUBJECT)


@pytest.mark.alone
@pytest.mark.parametrize("cpus", [CPUS[-1:], CPUS], ids=["one_cpu", "all_cpus"])
def test_a_lock_that_changes_hands_between_two_tries_is_contended(daemon, group, cpus):
    group.spawn(workload("interpreter"), cpus=cpus)
    wait_until(lambda: blocked(daemon, SUBJECT)["lock"] > 300, "the lock to be known")
    assert shares(daemon, SUBJECT, least_ms=1500)["lock"] > 0.7
    if len(cpus) > 1:  # else it may be short of CPUs first
        await_contention(daemon, SUBJECT)


def test_a_finished_run_is_found_to_have_contended(daemon, cgroups):
    run = cgroups.child("profilefs-run-turns")
    process = run.spawn(*command_for("threads.py"), "hold", 8, 5).ready()
    daemon.wait_listed("turns")
    wait_until(lambda: blocked(daemon, "containers/turns")["lock"] > 10000)
    process.end()
    run.remove()
    await_contention(daemon, "exited/turns")


def test_a_wait_for_a_row_is_lock_though_its_holder_is_idle(bed):
    cgroups, daemon = favoured(bed.cgroups), traced(bed.daemon())
    database = Postgres(cgroups.child("a"), "fsync=off")
    database.sql("create table t as select 0 as n")
    update = ("-c", "begin", "-c", "update t set n = 1", "-c", r"\! sleep 60")
    for client in "xyz":
        cgroups.child(client).spawn(postgres_program("psql"), "-Xq", *update, database.dsn)
    waiting = "select count(*) from pg_stat_activity where wait_event_type = 'Lock'"
    wait_until(lambda: database.sql(waiting).strip() == "2", interval=0.2)
    await_contention(daemon, SUBJECT)


def test_a_late_answer_is_network_though_its_polls_time_out(daemon, cgroups, group):
    server = App(cgroups.child("server"))
    fetch = f'{need_program("curl")} --silent --noproxy "*" "{server.url(sleep=60000)}"'
    group.spawn("sh", "-c", f"{fetch} | cat")
    wait_until(lambda: min(blocked(daemon, SUBJECT)[state] for state in ("network", "pipe")) > 1200)
    found = shares(daemon, SUBJECT, least_ms=4000)
    assert found["idle"] < 0.1 and found["network"] > 0.2, found


def test_a_stage_that_polls_its_input_waits_for_a_pipe(daemon, group):
    """As xz does. Its wait must not be taken for idle when it gets long, nor the next stage's."""
    group.spawn("sh", "-c", 'sleep 100 | "$0" poll -1 0 | cat', workload("waits"))
    wait_until(lambda: blocked(daemon, SUBJECT)["pipe"] > 1500)
    found = shares(daemon, SUBJECT, least_ms=2000)
    assert found["idle"] < 0.1 and found["pipe"] > 0.35, found


def test_a_pipe_within_one_process_is_idle(daemon, group):
    script = """if True:
        import os, threading, time
        reading, writing = os.pipe()
        threading.Thread(target=lambda: all(iter(lambda: os.read(reading, 1), b""))).start()
        while os.write(writing, b"x"):
            time.sleep(0.02)
    """
    group.spawn(sys.executable, "-Sc", script)
    assert_waits_on(daemon, SUBJECT, "idle", share=0.4)
    assert shares(daemon, SUBJECT)["pipe"] < 0.03
