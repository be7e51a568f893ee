"""The unit as it is installed, under a real systemd."""

import os
import signal
from pathlib import Path

import pytest

from harness import BUILD, SOURCE, WORK, parse_keyed, run, wait_until
from harness.disks import frozen
from harness.mounts import is_mounted
from harness.readers import SteadyReaders
from mounted.outputs import advice_of, limits_of

pytestmark = [pytest.mark.guest_only, pytest.mark.timeout(240)]

MOUNT = Path("/profile")
CONFIG = Path("/etc/profilefs/profilefs.conf")


def systemctl(verb, *arguments, **options):
    return run("systemctl", verb, "profilefs", *arguments, **options)


def unit_property(name):
    return systemctl("show", "--value", "--property", name).stdout.strip()


def keyed(path):
    return parse_keyed((MOUNT / path).read_text())


@pytest.fixture(scope="module")
def installed():
    """The guest throws away whatever is written in it."""
    run("cmake", "--install", BUILD, "--prefix", "/usr/local")
    CONFIG.parent.mkdir(exist_ok=True)
    run("systemctl", "daemon-reload")


@pytest.fixture
def unit(installed):
    CONFIG.write_text((SOURCE / "packaging/profilefs.conf").read_text() + "node-name = first\n")
    yield
    systemctl("stop")
    print(run("journalctl", "--unit", "profilefs", "--output", "cat").stdout)


def test_binds_survive_restarts_and_deaths_until_a_real_stop(unit, podman):
    systemctl("start")
    assert keyed("node/latency_stat")["source"] == "bpf"
    assert keyed("containers/profilefs.service/perf_stat")["task_clock_ms"] >= 0
    assert "/" in (MOUNT / "node/storage_info").read_text().split()
    assert ";__libc_start_main;" in (MOUNT / "tasks/self/stacks/1/blocked.folded").read_text()
    readers = SteadyReaders.in_container(podman, MOUNT)
    stored = unit_property("NFileDescriptorStore")

    def replaces(key, action):
        before = keyed("status")[key]
        action()
        wait_until(lambda: keyed("status")[key] != before, f"another {key}")
        wait_until(lambda: unit_property("ActiveState") == "active")
        assert int(unit_property("MainPID")) == keyed("status")["pid"]

    replaces("pid", lambda: systemctl("restart"))
    replaces("pid", lambda: os.kill(keyed("status")["pid"], signal.SIGKILL))
    replaces("pid", lambda: systemctl("kill", "--signal", "KILL"))
    replaces("worker_pid", lambda: systemctl("reload"))
    replaces("worker_pid", lambda: os.kill(keyed("status")["pid"], signal.SIGUSR2))

    CONFIG.write_text("colour = red\n")
    replaces("pid", lambda: systemctl("restart"))
    assert os.listdir(MOUNT / "nodes") == ["first"]
    assert "unknown key 'colour'" in keyed("status")["last_reload"]

    wait_until(lambda: unit_property("NFileDescriptorStore") == stored, f"{stored} descriptors")
    readers.finish(may_fail=0 if keyed("status")["crash_recovery"] == "resend" else 1)

    systemctl("stop")
    assert not is_mounted(MOUNT)
    assert (unit_property("Result"), unit_property("NFileDescriptorStore")) == ("success", "0")


def test_a_frozen_store_holds_up_no_restart(bed, unit):
    disk = bed.loop_device().mount()
    CONFIG.write_text(f"state-dir = {disk}/state\n")
    systemctl("start")
    wait_until(lambda: keyed("status")["store"] == "ok")
    with frozen(disk):
        run("systemd-run", "--wait", "--unit", "brief", "/bin/sleep", "1")
        wait_until(lambda: "stalled" in keyed("status")["store"])
        systemctl("restart")
        assert "stalled" in keyed("status")["store"]
    wait_until(lambda: keyed("status")["store"] == "ok" and keyed("exited/brief.service/info"))
    systemctl("stop")


def test_umount_stops_the_unit(unit):
    systemctl("start")
    run("umount", MOUNT)
    wait_until(lambda: unit_property("ActiveState") == "inactive")


def test_a_start_with_bad_settings_fails_once(unit):
    CONFIG.write_text("colour = red\n")
    assert systemctl("start", check=False).returncode != 0
    assert (unit_property("ActiveState"), unit_property("NRestarts")) == ("failed", "0")
    assert not is_mounted(MOUNT)


@pytest.mark.usefixtures("unit")
def test_a_start_with_several_commands_is_one_run():
    systemctl("start")
    steps = ["--property", "ExecStartPre=/bin/sleep 0.3"] * 2
    run("systemd-run", "--unit", "staged", *steps, "/bin/sleep", "600")
    try:
        assert (MOUNT / "containers/staged.service/restarts").read_text() == "0\n"
        run("systemctl", "restart", "staged")
        wait_until(lambda: (MOUNT / "containers/staged.service/restarts").read_text() == "1\n")
    finally:
        run("systemctl", "stop", "staged")
    wait_until(lambda: len((MOUNT / "exited/staged.service/restart_history").read_text()
                           .splitlines()) == 3)


@pytest.mark.usefixtures("unit")
def test_advice_can_be_pasted_into_a_unit(bed):
    def read(path):
        return (MOUNT / path).read_text()

    CONFIG.write_text("window = 1\n")
    systemctl("start")
    service = Path("/etc/systemd/system/sized.service")
    service.write_text(f"[Service]\nExecStart={WORK} touch 40 sleep\n")
    bed.defer(run, "systemctl", "stop", "sized")
    run("systemctl", "start", "sized")
    lines, limits = advice_of(read, "sized.service")
    service.write_text(service.read_text() + "\n".join(lines) + "\n")
    run("systemctl", "daemon-reload")
    run("systemctl", "restart", "sized")
    wait_until(lambda: limits_of(read, "sized.service") == limits, f"the limits {limits}")
    wait_until(lambda: int(read("containers/sized.service/memory_mb")) >= 40)
