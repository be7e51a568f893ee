"""What `events` tells, to whom, and that it tells each thing once."""

import os
import re
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest

from harness import BUILD, NOBODY, WORK, parse_table, run, wait_until
from harness.clocks import Clocks
from harness.events import Follower, Stepper, await_event, events, limits
from harness.nats import job_cgroup
from harness.reporters import runtime_container
from harness.runs import OBEDIENT, run_once, seconds
from harness.stores import open_store
from harness.tenants import as_user, owned_child, with_procfs
from mounted.outputs import Page

pytestmark = pytest.mark.root

FACTS = "start", "exit", "oom", "freeze", "thaw", "limit"
needs_no_swap = pytest.mark.skipif(len(Path("/proc/swaps").read_text().splitlines()) > 1,
                                   reason="with swap, a process outgrows its limit and lives")

# It holds while the container's counter says so, and at that severity.
DIAL = """
[dial]
subjects = container
value = counters.dial
above = 100
message = the dial is up
"""


def story(daemon, name, folder="."):
    return [row["event"] for row in events(daemon, folder, name, *FACTS)]


def verdicts(daemon, name, rule):
    return [row for row in events(daemon, ".", name, "finding", "cleared")
            if row["message"].startswith(f"{rule}: ")]


@pytest.mark.guest
def test_a_containers_life(bed, cgroups, daemon):
    began = time.time()
    web, other = cgroups.child("web"), cgroups.child("other")
    other.work("ready sleep").ready()
    web.set_memory_limit(64)
    process = web.work("ready input exit 3", stdin=subprocess.PIPE).ready()
    await_event(daemon, "web", "start")
    disk = bed.loop_device()
    changes = [lambda: web.set_quota(0.5), lambda: web.set_memory_limit(128),
               lambda: web.write("pids.max", 50), lambda: web.throttle_io(disk, wbps=1000000),
               lambda: web.set_quota(None)]
    for count, change in enumerate(changes, 1):
        change()
        await_event(daemon, "web", "limit", count)
    web.set_memory_limit(128)
    web.freeze()
    await_event(daemon, "web", "freeze")
    web.thaw()
    await_event(daemon, "web", "thaw")
    process.stdin.close()
    (ended,) = await_event(daemon, "web", "exit")

    assert story(daemon, "web") == ["start", *["limit"] * 5, "freeze", "thaw", "exit"]
    assert [row["message"] for row in events(daemon, ".", "web", "limit")] == [
        "cpu_limit: from max to 0.5 CPUs", "memory_limit: from 64 MB to 128 MB",
        "pids_limit: from max to 50", f"write_bytes_per_s: from max to 1000000 on {disk.number}",
        "cpu_limit: from 0.5 CPUs to max"]
    if daemon.status()["bpf"] == "on":
        assert ended["message"].startswith("exit:3 after ") and ended["severity"] == 0.5
    times = [seconds(row["time"]) for row in events(daemon, ".", "web", *FACTS)]
    assert times == sorted(times) and int(began) <= times[0] and times[-1] <= time.time()
    assert story(daemon, None, "containers/web") == story(daemon, "web", "node")
    assert story(daemon, None, "containers/other") == ["start"]

    web.remove()
    daemon.wait_listed("web", "exited")
    assert story(daemon, None, "exited/web") == story(daemon, "web")
    assert daemon.status()["events"] >= 10 and daemon.status()["events_dropped"] == 0


def test_a_freeze_from_above_or_within_is_the_containers(cgroups, daemon):
    outer = cgroups.child("pod")
    container = runtime_container(outer, 1)
    inner = container.child("inner")
    inner.work("ready sleep").ready()
    name = f"{1:012x}"
    await_event(daemon, name, "start")
    for count, cgroup in enumerate((outer, inner), 1):
        cgroup.freeze()
        await_event(daemon, name, "freeze", count)
        cgroup.thaw()
        await_event(daemon, name, "thaw", count)
    assert story(daemon, name) == ["start", "freeze", "thaw", "freeze", "thaw"]


@needs_no_swap
def test_podman(daemon, podman):
    podman.start("web", *OBEDIENT, options=["--memory", "32m", "--memory-swap", "32m", "--cpus", 1,
                                            "--label", "profilefs.job=shop"])
    wait_until(lambda: daemon.value("containers/web/uptime") > 300)
    podman("pause", "web")
    await_event(daemon, "web", "freeze")
    podman("unpause", "web")
    podman.cgroup("web").set_quota(0.25)
    await_event(daemon, "web", "limit")
    victim = podman.pid("web")
    podman("kill", "--signal", "USR2", "web")
    await_event(daemon, "web", "exit")
    rows = events(daemon, ".", "web", *FACTS)
    while rows[1]["event"] == "limit":  # on a busy machine, the runtime is late in setting its own
        assert "0.25" not in rows.pop(1)["message"]
    assert [row["event"] for row in rows] == ["start", "freeze", "thaw", "limit", "oom", "exit"]
    assert rows[3]["message"] == "cpu_limit: from 1 CPU to 0.25 CPUs"
    assert re.fullmatch(rf"work \(PID {victim}\), with \d+ MB, was killed .* limit of 32 MB",
                        rows[4]["message"])
    assert rows[5]["message"].startswith("oom after ")
    assert rows[4]["severity"] == rows[5]["severity"] == 1
    assert story(daemon, None, "jobs/label-shop") == story(daemon, "web", "cluster") == [
        row["event"] for row in rows]

    # Its last finding is made after it has gone, and does not stay open.
    wait_until(lambda: len(verdicts(daemon, "web", "oom_killed")) == 2, "a finding to clear")
    assert [row["event"] for row in verdicts(daemon, "web", "oom_killed")] == ["finding", "cleared"]


class Dial:
    """A container with a finding whose severity the test sets."""

    def __init__(self, bed, cgroup, **options):
        rules = bed.folder()
        (rules / "dial.ini").write_text(DIAL)
        self.cgroup, self.daemon = cgroup, bed.daemon(rules=rules, **options)
        cgroup.work("ready sleep").ready()
        await_event(self.daemon, "web", "start")

    def set(self, severity):
        run("sh", "-c", f'echo "dial:{100 + 100 * severity}|g" >"$0"',
            self.daemon.mount / "self/statsd", cgroup=self.cgroup)

    def hold(self, severity, windows):
        self.set(severity)
        rows = len(self.daemon.table("containers/web/history"))
        wait_until(lambda: len(self.daemon.table("containers/web/history")) >= rows + windows,
                   "windows to pass", interval=0.1)

    def told(self):
        return [(row["event"], row["severity"]) for row in verdicts(self.daemon, "web", "dial")]


def test_a_finding_that_comes_and_goes_is_told_once(bed, cgroups):
    dial = Dial(bed, cgroups.child("web"))
    for severity, windows in (0.8, 2), (0, 2), (0.6, 2), (0, 2), (0.1, 2):
        dial.hold(severity, windows)
    assert dial.told() == [("finding", 0.8)]
    dial.set(0)
    wait_until(lambda: len(dial.told()) > 1, "it to clear", interval=0.2)
    assert dial.told() == [("finding", 0.8), ("cleared", 0)]

    found, cleared = verdicts(dial.daemon, "web", "dial")
    assert found["message"] == "dial: the dial is up"
    then = dial.daemon.rows(f"at/{found['time']}/containers/web/diagnosis", "rule")
    assert then["dial"]["severity"] == 0.8
    assert "dial" not in dial.daemon.rows(f"at/{cleared['time']}/containers/web/diagnosis", "rule")

    page = Page(dial.daemon.read("containers/web/report.html"))
    classes = [found.get("class", "") for _, found in page.elements]
    plots = classes.count("line")
    assert plots and classes.count("shade bad") >= plots and classes.count("event bad") >= plots
    assert "dial: no longer found" in page.texts
    past = Page(dial.daemon.read(f"at/{found['time']}/containers/web/report.html"))
    assert "dial: the dial is up" in past.texts and "dial: no longer found" not in past.texts


def test_no_new_worker_repeats_or_loses_anything(bed, cgroups):
    early = cgroups.child("early")
    early.work("ready sleep").ready()
    dial = Dial(bed, cgroups.child("web"), program=Path(shutil.copy(BUILD / "profilefs",
                                                                    bed.folder())))
    daemon, leaver = dial.daemon, cgroups.child("leaver")
    leaver.work("ready sleep").ready()
    run_once(daemon, cgroups.child("done"), "done")
    early.freeze()
    await_event(daemon, "early", "freeze")
    dial.set(0.7)
    wait_until(dial.told)
    for replace in daemon.kill_worker, daemon.upgrade:
        replace()
        dial.hold(0.7, 1)

    daemon.stop()
    early.thaw()
    early.set_quota(2)
    leaver.remove()
    cgroups.child("late").work("ready sleep").ready()
    daemon.start()
    dial.hold(0.7, 2)
    assert dial.told() == [("finding", 0.7)]
    assert {name: story(daemon, name) for name in ("early", "web", "done", "leaver", "late")} == {
        "early": ["start", "freeze", "limit", "thaw"], "web": ["start"], "done": ["start", "exit"],
        "leaver": ["start", "exit"], "late": ["start"]}
    assert events(daemon, ".", "leaver", "exit")[0]["message"].startswith("unknown, ")

    dial.cgroup.remove()
    wait_until(lambda: len(dial.told()) == 2, "it to clear")
    assert verdicts(daemon, "web", "dial")[1]["message"] == "dial: the container has gone"


def test_a_clock_step_keeps_the_order_and_the_labels(bed, cgroups):
    clocks = Clocks(bed)
    daemon = bed.daemon(**clocks.options)
    stepper = Stepper(daemon, cgroups.child("web"), "web")
    follower = Follower(bed, daemon.mount / "containers/web/events")
    labels = []
    for wall in 0, -86400 * 30, 86400 * 30:
        clocks.set(wall=wall)
        stepper.step()
        follower.await_rows(lambda rows: limits(rows) == stepper.made)
        labels.append(pytest.approx(clocks.time(), abs=20))
        daemon.kill_worker()
    assert [seconds(row["time"]) for row in events(daemon, ".", "web", "limit")] == labels


def test_events_last_seven_days(bed, cgroups, daemon):
    run_once(daemon, cgroups.child("web"), "web")
    await_event(daemon, "web", "exit")
    for days, kept in (6.9, ["start", "exit"]), (0.2, []):
        daemon.stop()
        with open_store(daemon.state_dir) as store:
            store.set_clock(time=store.clock()["time"] + days * 86400)
        daemon.start()
        assert story(daemon, "web") == kept


@needs_no_swap
@pytest.mark.parametrize("options", [{}, {"no_bpf": True}], ids=["trace", "log"])
def test_each_reader_is_told_what_it_may_know(bed, cgroups, options):
    daemon = bed.daemon(**options)
    if options and daemon.status()["oom_log"] != "on":
        pytest.skip("cannot read the kernel's log")
    own, stranger = runtime_container(cgroups, 1), cgroups.child("stranger")
    name = f"{1:012x}"
    own.set_memory_limit(32)
    for cgroup in own, stranger:
        cgroup.work("ready sleep").ready()
    victim = own.spawn(WORK, "name", "secret\n<b>", "touch", "200")
    assert victim.wait(60) == -signal.SIGKILL
    await_event(daemon, name, "oom")
    daemon.kill_worker()

    def read(path, *prefix, **placement):
        return parse_table(run(*prefix, "cat", daemon.mount / path, **placement).stdout)

    def kill_as_told(rows):
        (kill,) = [row for row in rows if (row["event"], row["name"]) == ("oom", name)]
        return kill["message"]

    for rows in read("events"), read("events", user=NOBODY):
        assert kill_as_told(rows).startswith(f"secret\\x0a<b> (PID {victim.pid}), with ")
        assert "stranger" in {row["name"] for row in rows}
    hidden = read("events", *with_procfs("hidepid=2"), *as_user(NOBODY))
    assert kill_as_told(hidden).startswith("1 process was killed")
    for path in "events", "self/events":
        rows = read(path, cgroup=own)
        assert {row["name"] for row in rows} == {name}
        assert kill_as_told(rows).startswith("secret\\x0a<b>, with ")
    for path in "node/events", "cluster/events", "containers/stranger/events":
        assert run("cat", daemon.mount / path, cgroup=own, check=False).returncode != 0
    texts = Page(run("cat", daemon.mount / "self/report.html", cgroup=own).stdout).texts
    assert kill_as_told(rows) in texts and "stranger" not in texts


def test_a_name_that_passes_to_another_owner_leaves_its_events_behind(cgroups, daemon):
    first = job_cgroup(cgroups, 7)
    run_once(daemon, first, "slurm-7")
    run_once(daemon, cgroups.child("home/web"), "home-web")
    cgroups.child("home").remove()
    wait_until(lambda: "home-web" not in daemon.list("containers"))
    owned_child(cgroups, "home", NOBODY).child("web").work("ready sleep").ready()
    (name,) = wait_until(lambda: [name for name in daemon.list("containers") if "web" in name])
    await_event(daemon, name, "start", folder=f"containers/{name}")
    assert story(daemon, None, f"containers/{name}") == ["start"]
    assert story(daemon, None, "jobs/7") == ["start", "exit"]


def test_a_flood_is_cut_and_counted_and_spares_the_rest(bed, cgroups, daemon):
    quiet = Stepper(daemon, cgroups.child("quiet"), "quiet")
    noisy = Stepper(daemon, cgroups.child("noisy"), "noisy")
    behind = Follower(bed, daemon.mount / "events")
    behind.read()
    quiet.step()

    def floods():
        for _ in range(100):
            noisy.step()
            time.sleep(0.0005)  # changes that come together are one event
        return daemon.status()["events_dropped"] >= 5

    wait_until(floods, timeout=60, interval=0)
    quiet.step()

    # It is further behind than memory reaches.
    rows = behind.await_rows(lambda rows: limits(rows, "quiet")[-1:] == quiet.made[-1:])
    assert limits(rows, "quiet") == quiet.made
    kept = limits(rows, "noisy")
    assert kept == sorted(set(kept)) and 995 <= len(kept) <= 1010
    assert limits(events(daemon, ".", "noisy")) == kept
    assert os.path.getsize(daemon.mount / "events") > 70000
