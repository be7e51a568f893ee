"""profilefs-run for those who can make no cgroup, and self/run behind it."""

import errno
import json
import os
import pty
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from harness import (BUILD, CPUS, NOBODY, SLOWDOWN, Unavailable, need_program, run,
                     wait_until, workload)
from harness.stacks import Folded

pytestmark = pytest.mark.root

MB = 2 ** 20


class User:
    """Has the programs in a folder of its own, and runs there."""

    def __init__(self, bed, daemon):
        self.bed, self.daemon, self.folder = bed, daemon, bed.folder(owner=NOBODY)
        for program in BUILD / "profilefs-run", workload("work"), workload("callers"):
            shutil.copy(program, self.folder)
        self.command = ["env", "--default-signal", "./profilefs-run", "--mount", daemon.mount]
        self.options = {"user": NOBODY, "cwd": self.folder}

    def run(self, *arguments, **options):
        return run(*self.command, *arguments, **{**self.options, **options})

    def spawn(self, *arguments, **options):
        return self.bed.spawn(*self.command, *arguments, stderr=subprocess.PIPE,
                              **{**self.options, **options})

    def profile(self, script, *arguments, **options):
        return json.loads(self.run("--json", *arguments, "sh", "-c", script, **options).stderr)


@pytest.fixture(scope="module")
def user(module_bed):
    daemon = module_bed.daemon()
    if daemon.status()["bpf"] != "on":
        raise Unavailable("it takes BPF")
    return User(module_bed, daemon)


def ms_by_state(profile):
    return {row["state"]: row["total_ms"] for row in profile["blocked"]}


def ms_by_cpus(profile):
    return {row["cpus"]: row["predicted_ms"] for row in profile["whatif_cpus"]}


def test_a_user_gets_the_whole_report_and_nobody_else_any_of_it(user):
    script = "./work forks 3 burn 0.1; cat /proc/self/cgroup; exit 3"
    done = user.run("-o", "report", "--name", "mine", "sh", "-c", script, check=False, cpus=CPUS[0])
    assert (done.returncode, done.stderr) == (3, "")
    assert done.stdout == Path("/proc/self/cgroup").read_text()
    report = (user.folder / "report").read_text()
    for part in ("^mine: .*, ended by exit:3", "failed: failed with exit status 3", "\nlatency ",
                 "\nmemory .* peak", "\n  queue_self ", "\n  without queue ",
                 "\nWith 2 CPUs it would take "):
        assert re.search(part, report), report
    assert "Not measured" not in report
    assert "mine" not in user.daemon.list("exited") and not user.daemon.list("requests")


def timed(path):
    figures = dict(re.findall(r"\t(.*): ([\d.]+)$", path.read_text(), re.M))
    seconds = sum(float(figures[f"{mode} time (seconds)"]) for mode in ("User", "System"))
    return {"us": 1e6 * seconds,
            "largest": 1024 * int(figures["Maximum resident set size (kbytes)"]),
            "written": 512 * int(figures["File system outputs"])}


@pytest.mark.parametrize("way", ["tree", "alone",
                                 pytest.param("cgroup", marks=pytest.mark.guest_6_1)])
def test_its_totals_are_those_of_time_and_of_a_known_workload(user, way):
    """Three processes share 20 MB, and each has 15 MB of its own."""
    folder = user.bed.folder(owner=NOBODY)
    script = ("./work touch 20 forks 3 touch 15 burn 0.1 sleep {0}; "
              f"dd if=/dev/zero of={folder}/file bs=1M count=4 conv=fsync status=none")
    options = {"user": None, "cgroup": user.bed.cgroups.child("root")} if way == "cgroup" else {}
    time = [need_program("time"), "-v", "-o"]
    profile = json.loads(run(
        *time, folder / "outer", *user.command, "--json", *["--mount=/"] * (way == "alone"),
        *time, folder / "inner", "sh", "-c", script.format(0.4 * SLOWDOWN),
        **{**user.options, **options}).stderr)
    inner, outer = timed(folder / "inner"), timed(folder / "outer")
    print(inner, outer, profile["cpu_stat"], profile["memory_stat"], profile["io_stat"])
    assert inner["us"] <= profile["cpu_stat"]["usage_us"] <= outer["us"] + 20000, "it cuts to 10 ms"
    assert inner["largest"] < 40 * MB and 64 * MB < profile["memory_stat"]["peak_bytes"] < 75 * MB
    assert profile["io_stat"]["write_bytes"] == pytest.approx(inner["written"], abs=MB / 4)
    assert profile["info"]["reason"] == "exit:0" and ms_by_cpus(profile)[1] >= 300
    if way == "tree":
        assert ms_by_state(profile)["running"] >= 290 and ms_by_state(profile)["sleep"] >= 1190
        assert profile["latency_stat"]["total_count"] >= 6


def test_cpu_time_in_neighbours_and_in_older_children_is_not_the_runs(user):
    script = "./work burn 0.2 >/dev/null & ./work sleep 0.05; exec " \
        f"./profilefs-run --json --mount {user.daemon.mount} sh -c " \
        "\"./work ready input; while kill -0 $! 2>/dev/null; do ./work sleep 0.1; done\""
    process = user.bed.spawn("sh", "-c", script, stdin=subprocess.PIPE, stderr=subprocess.PIPE,
                             **user.options).ready()
    other = user.profile("./work burn 0.2")
    profile = json.loads(process.communicate("\n", timeout=60)[1])
    assert ms_by_state(other)["running"] >= 190
    assert ms_by_state(profile)["running"] < 120 and profile["cpu_stat"]["usage_us"] < 120000


def test_orphans_count_and_a_daemon_is_left_running(user):
    script = """
        (./work burn 0.1 &) | cat
        mkfifo done; setsid ./work burn 0.1 ready sleep >done 2>&- &
        echo $! >daemon; read line <done; for i in $(seq 100); do ./work exit 0; done"""
    profile = user.profile(script)
    os.kill(int((user.folder / "daemon").read_text()), signal.SIGKILL)
    assert profile["cpu_stat"]["usage_us"] >= 180000 and ms_by_state(profile)["running"] >= 195
    assert profile["latency_stat"]["total_count"] >= 100 and profile["whatif"]


def test_runs_nest_within_a_trace_and_outlast_the_worker(user):
    inner = f"./profilefs-run --json -o inner --mount {user.daemon.mount} ./work burn 0.1"
    process = user.spawn("--json", "-o", "outer", "--trace", "--name", "outer", "sh", "-c",
                         f"./work burn 0.1; ./work ready input; {inner}",
                         stdin=subprocess.PIPE).ready()
    user.daemon.kill_worker()
    trace = re.search(r"requests/(\w+)", process.communicate("\n", timeout=60)[1])[1]
    inner, outer = (ms_by_state(json.loads((user.folder / name).read_text()))["running"]
                    for name in ("inner", "outer"))
    assert 95 <= inner <= outer - 95
    spans = user.daemon.table(f"requests/{trace}/spans")
    assert len(spans) == 2 and sum(span["running_ms"] for span in spans) >= 190


def test_the_terminal_and_its_signals_are_the_commands(user):
    ours, theirs = pty.openpty()
    script = "trap 'echo caught; exit 9' INT; [ -t 0 -a -t 1 ] && echo ready; read line </dev/tty"
    process = user.bed.spawn("sh", "-c", 'exec "$@" <>"$0" >&0', os.ttyname(theirs), *user.command,
                             "sh", "-c", script, stderr=subprocess.PIPE, cwd=user.folder)
    assert os.read(ours, 100).startswith(b"ready")
    os.write(ours, b"\x03")
    assert "ended by exit:9" in process.communicate(timeout=60)[1] and process.returncode == 9
    assert os.read(ours, 100).count(b"caught") == 1
    os.close(ours), os.close(theirs)

    process = user.spawn("./work", "ready", "sleep").ready()
    process.terminate()
    assert "ended by signal:15" in process.communicate(timeout=60)[1]
    assert process.returncode == -signal.SIGTERM


def test_its_stacks_are_of_the_command_alone(user):
    other = user.bed.spawn("env", "./callers", "stuck", **user.options).ready()
    done = user.run("--stacks", "blocked.folded", "sh", "-c", "(./callers nap for=300 &) | cat")
    other.end()
    blocked = Folded((user.folder / "blocked.folded").read_text())
    assert done.stderr.endswith("Stacks: blocked.folded\n") and blocked.us("^callers;.*;nap;")
    assert not blocked.us(r"wait_for_ever|^profilefs-run;.*\[child\]|_\[k\]")


def test_a_container_needs_only_a_read_only_bind_of_self(user):
    if "libc.so" in run("ldd", BUILD / "profilefs-run", check=False).stdout:
        raise Unavailable("this build of profilefs-run is not static")
    options = ["-v", f"{user.daemon.mount}/self:/profile:ro", "--user", NOBODY, "--cap-drop=all",
               "-v", f"{BUILD}/profilefs-run:/bin/profilefs-run:ro", "--cpus=0.5", "--memory=60m",
               "--memory-swap=60m"]
    script = "profilefs-run --json work touch 20 burn 0.2 2>&1; profilefs-run work touch 100"
    done = user.bed.podman().run("inside", "sh", "-c", script, options=options, check=False)
    profile = json.loads(done.stdout)
    assert (profile["processor_info"]["cpu_limit"], profile["memory_stat"]["limit_bytes"]) == (
        0.5, 60 * MB)
    assert 20 * MB < profile["memory_stat"]["peak_bytes"] < 25 * MB
    assert ms_by_state(profile)["running"] >= 190 and profile["whatif"]
    assert re.search(r"ended by oom(?s:.*)oom_killed(?s:.*)--memory", done.stderr), done.stderr


def refusal(descriptor, text):
    with pytest.raises(OSError) as raised:
        os.write(descriptor, text)
    return raised.value.errno


def test_bad_lines_change_nothing(user):
    with open(user.daemon.mount / "self/run", "r+b", 0) as file:
        assert file.read() == b"" and refusal(file.fileno(), b"json") == errno.ESRCH
        file.write(b"begin a\npeak_bytes 1048576")
        for text in (b"begin", b"begin a b", b"begin ../a", b"begin " + b"a" * 300, b"user_us -1",
                     b"json\nbegin b", b"user_us max", b"ready_ms 257 1", b"wait_status 70000",
                     b"peak_bytes 1\nnonsense 1", b"peak_bytes 1 2", b"begin a\0b"):
            assert refusal(file.fileno(), text) == errno.EINVAL, text
        assert re.search(rb"^a: (?s:.*)memory +1.00 MB", file.read())
        assert not os.isatty(file.fileno())


def test_a_confined_reader_gets_no_finished_run_through_it(user):
    run(BUILD / "profilefs-run", "--mount", user.daemon.mount, "--name", "secret", "true",
        cgroup=user.bed.cgroups.child("secrets"))
    ask = ["sh", "-c", 'exec 3<>"$0"; echo exited secret >&3; cat <&3',
           user.daemon.mount / "self/run"]
    assert run(*ask).stdout.startswith("secret: ")
    confined = run("unshare", "--pid", "--fork", *ask, check=False)
    assert not confined.stdout and "No such file" in confined.stderr


HOLD_RUNS = """if True:
    import os, sys
    held = []
    try:
        while True:
            held.append(os.open(sys.argv[1], os.O_RDWR))
            os.write(held[-1], b"begin a")
    except OSError as error:
        print(len(held) - 1, error.errno, flush=True)
    sys.stdin.read()"""


def test_one_user_cannot_take_all_the_runs(user):
    greedy = user.bed.spawn(sys.executable, "-c", HOLD_RUNS, user.daemon.mount / "self/run",
                            user=NOBODY, stdin=subprocess.PIPE)
    count, cause = map(int, greedy.read_line().split())
    assert 256 <= count <= 768 and cause == errno.ENOSPC
    assert "Cause: profilefs cannot follow it: too many runs" in user.run("true").stderr
    user.folder.chmod(0o755)
    assert "ended by exit:0" in user.run("true", user=NOBODY - 1).stderr
    greedy.end()
    wait_until(lambda: "ended by exit:0" in user.run("true").stderr, "its runs to be forgotten")
