"""profilefs-run."""

import os
import re
import signal
import subprocess

import pytest

from harness import BUILD, LAYOUT, SLOWDOWN, WORK, Cgroup, run, wait_until

pytestmark = pytest.mark.root

PARENT = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
CLEAN_ENV = {key: value for key, value in os.environ.items() if key != "TRACEPARENT"}


@pytest.fixture(scope="module")
def daemon(module_bed):
    return module_bed.daemon()


@pytest.fixture
def caller(module_bed, request):
    return module_bed.cgroups.child(re.sub(r"\W", "", request.node.name)[:60])


@pytest.fixture
def command(daemon):
    return [BUILD / "profilefs-run", "--mount", daemon.mount]


def check_summary(daemon, name, printed):
    """The row of its last window, and so its sparklines, may have come since it was printed."""
    def plain(text):
        if LAYOUT == "v2":  # where only the report has memory and I/O
            text = re.sub(r"(?m)^(memory|disk) .*\n|\nNot measured: .*\n", "", text)
        return re.sub(r" +([▁-█][▁-█ ]* max|history of) .*", "", text)
    assert plain(printed).startswith(plain(daemon.read(f"exited/{name}/summary")))


def runs_below(cgroup):
    return [path for directory in cgroup.directories for path in directory.glob("profilefs-run-*")]


@pytest.mark.guest_6_1
def test_it_prints_this_runs_final_summary(daemon, caller, command):
    for turn, seconds in enumerate((0.3, 0.05, 0)):
        result = run(*command, "--name", "job", WORK, "touch", 50, "burn", seconds, cgroup=caller)
        assert result.stdout == ""
        check_summary(daemon, "job", result.stderr)
        assert daemon.value("exited/job/restarts") == turn
        assert daemon.keyed("exited/job/cpu_stat")["usage_us"] >= seconds * 1e6
        assert runs_below(caller) == []

    blocked = daemon.rows("exited/job/blocked", "state")
    assert [blocked[state]["total_ms"] for state in ("network", "pipe")] == [0, 0]
    info = daemon.keyed("exited/job/info")
    assert (info["cgroup"], info["batch"]) == (f"{caller.path}/profilefs-run-job", 1)
    if LAYOUT == "v2":
        assert 50 <= float(re.search(r"\nmemory +([\d.]+) MB  peak", result.stderr)[1]) < 60
    else:
        assert 50 <= daemon.keyed("exited/job/memory_stat")["peak_bytes"] >> 20 < 60


def test_the_report_holds_the_commands_time_alone(daemon, caller, command):
    if daemon.status()["bpf"] != "on":
        pytest.skip("it takes BPF")
    for _ in range(5):
        result = run(*command, "--name", "brief", WORK, "exit", 0, cgroup=caller)
        check_summary(daemon, "brief", result.stderr)
        blocked = daemon.rows("exited/brief/blocked", "state")
        assert blocked["sleep"]["total_ms"] == 0
        assert blocked["running"]["total_ms"] > 0


def test_streams_arguments_and_status_pass_through(caller, command):
    script = 'read line; echo "$line $1"; echo trouble >&2; ls /proc/self/fd; exit 7'
    result = run(*command, "sh", "-c", script, "sh", "--name", input="hello\n", cgroup=caller,
                 check=False)
    assert (result.returncode, result.stdout.split()) == (7, ["hello", "--name", *"0123"])
    assert re.match(r"trouble\n.*sh-\d+", result.stderr)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGUSR1])
def test_signals_pass_through(daemon, caller, command, number):
    name = f"signal{number.value}"
    # A shell starts a background job, such as these tests may be, with SIGINT ignored.
    process = caller.spawn("env", "--default-signal", *command, "--name", name, WORK, "ready",
                           "sleep", stderr=subprocess.PIPE).ready()
    assert name in daemon.list("containers")
    process.send_signal(number)
    _, errors = process.communicate(timeout=30 * SLOWDOWN)
    assert process.returncode == -number
    check_summary(daemon, name, errors)
    assert runs_below(caller) == []


def test_the_callers_limits_still_hold(daemon, caller, command):
    caller.set_quota(0.5)
    process = caller.spawn(*command, "--name", "limited", WORK, "ready", "sleep", cpus=0).ready()
    assert daemon.keyed("containers/limited/processor_info")["cpu_limit"] == 0.5
    (pid,) = set(caller.pids()) - {process.pid}
    assert os.sched_getaffinity(pid) == {0}


def test_what_it_leaves_running_goes_back_to_the_caller(daemon, caller, command):
    result = run(*command, "--name", "parent", "sh", "-c",
                 f"setsid {WORK} sleep >/dev/null 2>&1 & echo $!", cgroup=caller)
    assert caller.pids() == [int(result.stdout)]
    assert runs_below(caller) == []
    check_summary(daemon, "parent", result.stderr)


def test_a_name_in_use_is_refused_until_its_run_is_over(module_bed, daemon, caller, command):
    first = caller.spawn(*command, "--name", "taken", WORK, "ready", "sleep").ready()
    refused = run(*command, "--name", "taken", "echo", "ran", cgroup=caller, check=False)
    assert (refused.returncode, refused.stdout) == (125, "")
    assert "still going" in refused.stderr

    # From elsewhere it is another container, and the summary is its own.
    elsewhere = run(*command, "--name", "taken", "true", cgroup=module_bed.cgroups.child("other"))
    assert "taken@" in elsewhere.stderr.splitlines()[0]

    first.end()
    Cgroup(module_bed, f"{caller.path}/profilefs-run-taken").kill()
    assert run(*command, "--name", "taken", "echo", "ran", cgroup=caller).stdout == "ran\n"
    assert runs_below(caller) == []


def test_it_runs_anyway_and_says_what_it_could_not_measure(bed, caller, command):
    folder = bed.folder()
    (folder / "run").write_text("not the daemon's")
    unmounted = run(command[0], "--mount", folder, "sh", "-c", f"{WORK} burn 0.2; exit 3",
                    cgroup=caller, check=False)
    assert re.search(r"Not measured: latency.*\n.*it is not mounted\n.*exit status 3",
                     unmounted.stderr)
    used = re.search(r"(\S+) s user, (\S+) s system", unmounted.stderr).groups()
    assert sum(map(float, used)) >= 0.19 and unmounted.returncode == 3

    unwatched = run(*command, "true", cgroup=bed.cgroups)
    assert "ended by exit:0" in unwatched.stderr, "it is outside --cgroup-root"
    assert runs_below(caller) == runs_below(bed.cgroups) == []


@pytest.mark.parametrize("arguments, status, cause", [
    ([], 125, "no command"),
    (["--frob", "true"], 125, "unknown option --frob"),
    (["--name", "../up", "true"], 125, "--name: '../up'"),
    (["--name"], 125, "--name: a value is needed"),
    (["-o", "/no/such/folder", "true"], 125, "-o: cannot write /no/such/folder: No such file"),
    (["no-such-command"], 127, "no-such-command: No such file"),
    (["/etc/passwd"], 126, "/etc/passwd: Permission denied"),
])
def test_a_bad_command_line_gives_one_line(caller, command, arguments, status, cause):
    result = run(*command, *arguments, cgroup=caller, check=False)
    assert result.returncode == status
    assert re.fullmatch(f"profilefs-run: .*{re.escape(cause)}.*\n", result.stderr)
    assert runs_below(caller) == []


def test_a_trace_is_passed_on_through_nested_runs(daemon, caller, command):
    show = ["sh", "-c", "echo $TRACEPARENT"]
    assert run(*command, *show, cgroup=caller, env=CLEAN_ENV).stdout == "\n"

    result = run(*command, "--trace", "--name", "outer", *command, "--name", "inner", *show,
                 cgroup=caller, env=CLEAN_ENV)
    _, trace, inner, _ = result.stdout.strip().split("-")
    assert f"Trace: {daemon.mount}/requests/{trace}\n" in result.stderr
    spans = wait_until(lambda: daemon.rows(f"requests/{trace}/spans", "name"))
    assert spans["inner"]["parent"] == spans["outer"]["span"]
    assert inner in daemon.read(f"requests/{trace}/spans")


def test_it_continues_the_callers_trace(daemon, caller, command):
    run(*command, "--name", "step", WORK, "burn", 0.2, cgroup=caller,
        env={**CLEAN_ENV, "TRACEPARENT": PARENT})
    _, trace, parent, _ = PARENT.split("-")
    (span,) = daemon.table(f"requests/{trace}/spans")
    assert (span["name"], span["parent"]) == ("step", parent)
    if daemon.keyed("node/latency_stat")["source"] == "bpf":
        wait_until(lambda: daemon.table(f"requests/{trace}/spans")[0]["running_ms"] >= 190)

    bad = run(*command, "echo", "ran", cgroup=caller, env={**CLEAN_ENV, "TRACEPARENT": "junk"})
    assert bad.stdout == "ran\n"
    assert bad.stderr.startswith("profilefs-run: not traced: $TRACEPARENT is not a W3C")
