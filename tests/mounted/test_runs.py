"""restarts, restart_history and exited/."""

import os
import signal
import subprocess
import time

import pytest

from harness import NOBODY, wait_until
from harness.clocks import own_boot_id
from harness.runs import (await_finished, await_running, check_brief_container_is_kept,
                          check_restarts_are_counted, reasons, reboots, restarts, run_once,
                          seconds)

pytestmark = pytest.mark.root


def test_podman_restarts_and_brief_runs(daemon, podman):
    check_restarts_are_counted(daemon, podman)
    check_brief_container_is_kept(daemon, podman)


@pytest.mark.guest_6_1
def test_a_refill_is_a_restart_and_a_second_process_is_not(cgroups, daemon):
    service, name = cgroups.child("system.slice/web.service"), "web.service"
    before = time.time()
    first = service.work("ready input exit 3", stdin=subprocess.PIPE).ready()
    await_running(daemon, name)
    service.work("exit 7").wait()
    assert restarts(daemon, name) == 0
    assert reasons(daemon, name) == []
    assert daemon.list("exited") == []

    first.stdin.close()
    assert await_finished(daemon, name, 1) == ["exit:3"]
    refilled = time.time()
    service.work("ready sleep").ready()
    await_running(daemon, name)
    assert restarts(daemon, name) == 1
    assert daemon.value(f"containers/{name}/uptime") <= (time.time() - refilled) * 1000 + 20

    [row] = daemon.table(f"containers/{name}/restart_history")
    assert before - 1 <= seconds(row["started"]) <= seconds(row["ended"]) <= refilled + 1
    assert 0 < row["uptime_ms"] <= (refilled - before) * 1000 + 20
    assert daemon.value(f"exited/{name}/uptime") == row["uptime_ms"]
    info = daemon.keyed(f"exited/{name}/info")
    assert (info["state"], info["reason"], info["ended"]) == ("exited", "exit:3", row["ended"])


def test_exited_has_the_files_as_they_stood(cgroups, daemon):
    group = cgroups.child("a")
    group.set_memory_limit(64)
    process = group.work("touch 20 burn 0.05 ready input", stdin=subprocess.PIPE).ready()
    await_running(daemon, "a")
    process.stdin.close()
    await_finished(daemon, "a", 1)
    usage = group.cpu_usage_us()
    group.remove()

    wait_until(lambda: "a" not in daemon.list("containers"))
    assert daemon.keyed("exited/a/cpu_stat")["usage_us"] == pytest.approx(usage, rel=0.1)
    memory = daemon.keyed("exited/a/memory_stat")
    assert memory["limit_bytes"] == 64 << 20
    assert memory["peak_bytes"] >= 20 << 20
    assert "exit:0" in daemon.read("exited/a/profile.json")
    assert daemon.read("exited/a/summary")


@pytest.mark.parametrize("no_bpf", [False, True])
def test_out_of_memory(bed, cgroups, no_bpf):
    daemon = bed.daemon(no_bpf=no_bpf)
    group = cgroups.child("a")
    group.set_memory_limit(16)
    group.write("memory.swappiness" if "memory.swappiness" in os.listdir(group.directory("memory"))
                else "memory.swap.max", 0)
    for steps in ("ready input touch 200", "ready input exit 1"):
        process = group.work(steps, stdin=subprocess.PIPE).ready()
        await_running(daemon, "a")
        process.stdin.close()
        process.wait()
        wait_until(lambda: daemon.keyed("containers/a/info")["state"] == "empty")
    assert reasons(daemon, "a") == ["oom", "unknown" if no_bpf else "exit:1"]


def test_restarting_profilefs_counts_as_nothing_and_loses_nothing(cgroups, daemon):
    group, idle = cgroups.child("a"), cgroups.child("idle")
    run_once(daemon, idle, "idle", 4)
    run_once(daemon, group, "a", 3)
    process = group.work("ready sleep").ready()
    await_running(daemon, "a")
    uptime = daemon.value("containers/a/uptime")
    born = time.monotonic() - uptime / 1000
    paths = ["containers/a/restarts", "containers/a/restart_history", "containers/idle/restarts",
             "exited/a/info", "exited/a/blocked", "exited/idle/info", "node/restarts"]
    assert (restarts(daemon, "a"), reboots(daemon)) == (1, 0)
    shown = {path: daemon.read(path) for path in paths}

    def stop_and_start():
        daemon.stop()
        daemon.start()

    def kill_and_start():
        daemon.kill()
        daemon.start()

    for restart in (daemon.kill_worker, daemon.reload, stop_and_start, kill_and_start):
        restart()
        assert (restarts(daemon, "a"), restarts(daemon, "idle")) == (1, 0)
        assert {path: daemon.read(path) for path in paths} == shown
        least = time.monotonic() - born
        assert daemon.value("containers/a/uptime") >= least * 1000 - 20

    process.send_signal(signal.SIGTERM)
    assert await_finished(daemon, "a", 2) == ["exit:3", "signal:15"]


def test_what_happened_while_profilefs_was_stopped(cgroups, daemon):
    groups = {name: cgroups.child(name) for name in ("gone", "emptied", "refilled", "remade")}
    for name, group in groups.items():
        run_once(daemon, group, name, 3)
        group.work("ready sleep").ready()
        await_running(daemon, name)
        assert restarts(daemon, name) == 1
    daemon.stop()

    time.sleep(0.03)  # a process's start is known to a hundredth of a second
    groups["gone"].remove()
    groups["remade"].remove()
    groups["refilled"].kill()
    groups["emptied"].kill()
    before = time.monotonic()
    for name in ("refilled", "remade"):
        cgroups.child(name).work("ready sleep").ready()
    daemon.start()

    wait_until(lambda: reasons(daemon, "emptied") == ["exit:3", "unknown"])
    for name in groups:
        assert await_finished(daemon, name, 2) == ["exit:3", "unknown"]
        assert daemon.keyed(f"exited/{name}/info")["reason"] == "unknown"
    for name in ("refilled", "remade"):
        assert restarts(daemon, name) == 2
        assert daemon.value(f"containers/{name}/uptime") <= (time.monotonic() - before) * 1000 + 20


def test_runs_survive_the_worker_dying_as_they_end(cgroups, daemon):
    group = cgroups.child("a")
    for number in range(4):
        process = group.work("ready input exit 3", stdin=subprocess.PIPE).ready()
        await_running(daemon, "a")
        daemon.replace_worker(lambda worker: (
            process.stdin.close(), time.sleep(number * 0.0015), os.kill(worker, signal.SIGKILL)))
        assert len(await_finished(daemon, "a", number + 1)) == number + 1
        assert restarts(daemon, "a") == number


def test_a_new_boot_id_is_a_reboot(bed, cgroups):
    boot_id, options = own_boot_id(bed)
    daemon = bed.daemon(**options)
    cgroups.child("a").work("ready sleep").ready()
    await_running(daemon, "a")
    assert reboots(daemon) == 0
    assert daemon.table("node/restart_history") == []
    least = daemon.value("node/uptime")
    daemon.stop()
    most = time.clock_gettime(time.CLOCK_BOOTTIME) * 1000

    boot_id.write_text("22222222-2222-4222-8222-222222222222\n")
    for _ in range(2):
        daemon.start()
        assert reboots(daemon) == 1
        [row] = daemon.table("node/restart_history")
        assert row["reason"] == "reboot"
        assert least <= row["uptime_ms"] <= most
        assert restarts(daemon, "a") == 1
        assert reasons(daemon, "a") == ["reboot"]
        daemon.stop()


def test_a_user_does_not_take_over_the_runs_of_a_name(cgroups, daemon):
    roots = cgroups.child("x-y")
    for _ in range(2):
        run_once(daemon, roots, "x-y", 3)
    roots.remove()
    wait_until(lambda: "x-y" not in daemon.list("containers"))

    for directory in cgroups.child("x").directories:
        os.chown(directory, NOBODY, NOBODY)
    users = cgroups.child("x/y")
    process = users.work("ready input exit 5", stdin=subprocess.PIPE).ready()
    [name] = wait_until(lambda: daemon.list("containers"))
    assert daemon.keyed(f"containers/{name}/info")["uid"] == NOBODY
    assert restarts(daemon, name) == 0
    assert reasons(daemon, name) == []

    process.stdin.close()
    assert await_finished(daemon, f"x-y@{NOBODY}", 1) == ["exit:5"]
    assert await_finished(daemon, "x-y", 2) == ["exit:3", "exit:3"]


def test_a_late_name_takes_its_run_along(bed, cgroups):
    root = bed.folder()
    daemon = bed.daemon(docker_root=root)
    for number, identity in enumerate(["a" * 64, "b" * 64]):
        group = cgroups.child(f"docker/{identity}")
        process = group.work("ready input exit 3", stdin=subprocess.PIPE).ready()
        await_running(daemon, identity[:12])
        assert restarts(daemon, identity[:12]) == 0

        (root / "containers" / identity).mkdir(parents=True)
        (root / "containers" / identity / "config.v2.json").write_text('{"Name": "/late"}')
        daemon.wait_listed("late")
        assert restarts(daemon, "late") == number
        process.stdin.close()
        await_finished(daemon, "late", number + 1)
        group.remove()
        wait_until(lambda: daemon.list("containers") == [])
    assert daemon.list("exited") == ["late"]


def test_a_long_restart_history_is_whole(cgroups, daemon):
    group = cgroups.child("a")
    for status in range(20):
        run_once(daemon, group, "a", status)
    assert reasons(daemon, "a") == [f"exit:{status}" for status in range(20)]
    assert restarts(daemon, "a") == daemon.value("exited/a/restarts") == 19
