"""The profilefs command: starting, stopping and refusing."""

import os
import re
import select
import signal
from pathlib import Path

import pytest

from harness import BUILD, NOBODY, SLOWDOWN, SOURCE, need_program, run, wait_until
from harness.mounts import detach, is_mounted, mounts

PROFILEFS = BUILD / "profilefs"


def start_in_background(bed, daemon, command=None, **options):
    """Returns a function that waits for both processes to end."""
    result = run(*command or daemon.command(), env=daemon.env, **options)
    assert (result.stdout, result.stderr) == ("", "")
    status = daemon.status()
    processes = [os.pidfd_open(status[key]) for key in ("pid", "worker_pid")]

    def wait_for_end():
        for process in processes:
            assert select.select([process], [], [], 20 * SLOWDOWN)[0]

    def end():
        if not select.select(processes[:1], [], [], 0)[0]:
            signal.pidfd_send_signal(processes[0], signal.SIGTERM)
            select.select(processes[:1], [], [], 20 * SLOWDOWN)
        for process in processes:
            os.close(process)

    bed.defer(end)
    return wait_for_end


def test_help_and_the_manual_agree():
    manual = (SOURCE / "man/profilefs.8").read_text().replace("\\-", "-")
    options = set(re.findall(r"--([a-z-]+)", run(PROFILEFS, "--help").stdout))
    assert options >= {"config", "state-dir", "window", "cgroup-root", "docker-root", "podman-root",
                       "no-bpf", "trust", "rules", "node-name", "cluster"}
    sample = (SOURCE / "packaging/profilefs.conf").read_text()
    keys = set(re.findall(r"^#([a-z-]+) =", sample, re.M))
    assert options - keys == {"config", "foreground", "check", "help", "version", "keep", "keeper"}
    assert [name for name in options | keys if not re.search(f"^\\.B.*{name}", manual, re.M)] == []


def test_version():
    version = re.search(r"profilefs VERSION (\S+)", (SOURCE / "CMakeLists.txt").read_text())[1]
    assert run(PROFILEFS, "--version").stdout == f"profilefs {version}\n"
    assert run(BUILD / "profilefs-run", "--version").stdout == f"profilefs-run {version}\n"


@pytest.mark.parametrize("how", ["umount", "fusermount3", "SIGTERM", "SIGINT"])
@pytest.mark.root
def test_it_returns_once_mounted_and_stops_cleanly(bed, how):
    daemon = bed.daemon(start=False, mount=bed.folder() / "new/deep er", no_bpf=True)
    wait_for_end = start_in_background(bed, daemon)
    if how.startswith("SIG"):
        bed.work("sleep", cwd=daemon.mount)
        os.kill(daemon.status()["pid"], signal.Signals[how])
    else:
        run(need_program(how), *["-u"] * (how == "fusermount3"), daemon.mount)
    wait_for_end()
    assert not is_mounted(daemon.mount)


@pytest.mark.root
def test_umount_stops_it_though_a_bind_remains(bed, daemon):
    bind = bed.folder()
    run("mount", "--bind", daemon.mount / "self", bind)
    bed.defer(detach, bind)
    run("umount", daemon.mount)
    assert daemon.process.wait(20 * SLOWDOWN) == 0


@pytest.mark.parametrize("foreground", [[], ["-f"]])
@pytest.mark.parametrize("arguments, cause", [
    ("--windows 5 new", "unknown option --windows"),
    ("--window 0 new", "--window: '0' is not a whole number from 1 to 300"),
    ("--config absent new", "absent: No such file"),
    ("--config bad.conf new", "bad.conf:2: unknown key 'colour'"),
    ("--rules absent new", "absent"),
    ("--cgroup-root /no/such/cgroup new", "/no/such/cgroup"),
    ("--state-dir new/state new", "would be hidden by the mount"),
    ("bad.conf", "bad.conf: Not a directory"),
    ("/proc/absent/new", "cannot create /proc/absent/new"),
    ("new other", "one mount point"),
])
@pytest.mark.root
def test_a_bad_start_gives_one_line_and_leaves_nothing(bed, cgroups, foreground, arguments, cause):
    folder = bed.folder()
    (folder / "bad.conf").write_text("window = 5\ncolour = red\n")
    result = run(PROFILEFS, *foreground, "--state-dir", bed.folder(), "--cgroup-root", cgroups.path,
                 *arguments.split(), cwd=folder, check=False)
    assert result.returncode in (1, 2)
    assert re.fullmatch(f"profilefs: .*{re.escape(cause)}.*\n", result.stderr)
    assert not [mount for mount in mounts() if mount.point.startswith(str(folder))]
    assert os.listdir(folder) == ["bad.conf"]


@pytest.mark.root
def test_settings_and_rules_take_effect_as_people_type_them(bed, cgroups):
    folder = bed.folder()
    (folder / "typed.conf").write_text(
        "window = 9\nwindow = 1s\nstore-limit = 1.5G\nno-bpf\ntrust = prom, agent\n")
    (folder / "typed.ini").write_text(
        "[big]\nwhen = info.name = 'a'\nvalue = memory_stat.usage_bytes\nabove = 2KiB\n"
        "message = {2K} {window}\n")
    daemon = bed.daemon(config=folder / "typed.conf", rules=folder, window=None)
    cgroups.child("a").work("touch 5 ready sleep").ready()
    assert daemon.rows("containers/a/diagnosis", "rule")["big"]["message"] == "2048 1000"
    assert daemon.status()["bpf"].startswith("off")
    assert "typed.conf:2: 'window' is also on line 1" in daemon.log()


@pytest.mark.root
def test_relative_paths_survive_a_reload(bed, cgroups):
    folder = bed.folder()
    (folder / "my.conf").write_bytes(b"\xef\xbb\xbf  Node_Name =  first \r\nState-Dir=state\r\n")
    daemon = bed.daemon(start=False, mount=folder / "here")
    start_in_background(bed, daemon, [PROFILEFS, "--config", "my.conf", "--cgroup-root",
                                      cgroups.path, "here"], cwd=folder)
    for number, name in ((signal.SIGUSR2, "second"), (signal.SIGHUP, "third")):
        (folder / "my.conf").write_text(f"node-name = {name}\nstate-dir = state\n")
        os.kill(daemon.status()["pid"], number)
        wait_until(lambda: daemon.list("nodes") == [name])
    assert os.listdir(folder / "state")


@pytest.mark.root
def test_it_keeps_few_rights_and_reports_its_cost(daemon):
    (mount,) = (mount for mount in mounts() if mount.point == str(daemon.mount))
    assert mount.type == "fuse.profilefs"
    assert {"nosuid", "nodev", "noexec"} <= set(mount.options)

    numbers = {"DAC_READ_SEARCH": 2, "SETGID": 6, "SETUID": 7, "SYS_PTRACE": 19, "SYS_ADMIN": 21,
               "SYS_NICE": 23, "SYSLOG": 34, "PERFMON": 38, "BPF": 39}
    unit = (SOURCE / "packaging/profilefs.service.in").read_text()
    assert set(re.findall(r"CAP_(\w+)", unit)) == set(numbers)
    allowed = sum(1 << number for number in numbers.values())

    status = daemon.status()
    resident = 0
    for pid in (status["pid"], status["worker_pid"]):
        fields = dict(re.findall(r"(\w+):\s+(\w+)", Path(f"/proc/{pid}/status").read_text()))
        assert [key for key in fields if key[:3] == "Cap" and int(fields[key], 16) & ~allowed] == []
        assert fields["NoNewPrivs"] == "1"
        resident += int(fields["VmRSS"]) * 1024
    assert status["resident_bytes"] == pytest.approx(resident, rel=0.3)

    def kernel_cpu_us():
        fields = Path(f"/proc/{status['worker_pid']}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) * 1e6 / os.sysconf("SC_CLK_TCK")

    wait_until(lambda: daemon.status() and kernel_cpu_us() > 60000, interval=0, timeout=60)
    assert kernel_cpu_us() - 20000 <= daemon.status()["worker_cpu_us"] <= kernel_cpu_us() + 30000


@pytest.mark.guest_6_1
@pytest.mark.root
def test_an_ordinary_user_mounts_reloads_and_unmounts(bed, cgroups):
    cgroups.child("a").work("touch 20 ready sleep").ready()
    daemon = bed.daemon(user=NOBODY, state_dir=None,
                        env={"XDG_STATE_HOME": str(bed.folder(owner=NOBODY))})
    assert daemon.value("containers/a/memory_mb") == pytest.approx(20, abs=5)
    assert daemon.keyed("containers/a/latency_stat")["source"] == "schedstat"
    assert os.listdir(Path(daemon.env["XDG_STATE_HOME"], "profilefs"))
    daemon.kill_worker()
    daemon.reload()

    daemon.kill()
    daemon.start()
    daemon.process.terminate()
    assert daemon.process.wait(20 * SLOWDOWN) == 0
    assert not is_mounted(daemon.mount)

    refused = run(PROFILEFS, "--state-dir", daemon.folder, bed.folder(), user=NOBODY, check=False)
    assert refused.returncode == 1
    assert re.fullmatch("profilefs: cannot mount at .*no write access.*\n", refused.stderr)
