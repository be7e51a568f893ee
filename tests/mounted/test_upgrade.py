"""From the last released daemon to the one under test: in place, and by way of its store."""

import json
import os
import shutil
import signal
from pathlib import Path

import pytest

from harness import BUILD, parse_keyed, run, wait_until
from harness.mounts import detach
from harness.nats import Server, job_cgroup, start_node, wait_joined
from harness.readers import SteadyReaders
from harness.released import released_program
from harness.runs import await_finished, await_running, reasons, restarts, run_once
from harness.scripts import Script

pytestmark = [pytest.mark.root, pytest.mark.timeout(400)]

# Each time that it is resumed, it adds to its counter and reads its container by every route.
TENANT = """
    name, own_bind, named_bind, mount = sys.argv[1:]
    files = "info", "memory_mb", "restarts", "counters"
    os.chdir(f"{mount}/containers/{name}")
    directory = os.open(own_bind, os.O_RDONLY)
    statsd = os.open(f"{own_bind}/statsd", os.O_WRONLY)
    held = {bind: {file: os.open(f"{bind}/{file}", os.O_RDONLY) for file in files}
            for bind in (own_bind, named_bind)}
    routes = {
        "bind of self": lambda file: text(f"{own_bind}/{file}"),
        "bind by name": lambda file: text(f"{named_bind}/{file}"),
        "working directory": text,
        "held directory": lambda file: text(os.open(file, os.O_RDONLY, dir_fd=directory)),
        "held file of self": lambda file: os.pread(held[own_bind][file], 4096, 0).decode(),
        "held file by name": lambda file: os.pread(held[named_bind][file], 4096, 0).decode(),
    }
    say("ready")
    while True:
        input()
        os.write(statsd, f"{name}:1|c\\n".encode())
        say({route: {file: attempt(read, file) for file in files}
             for route, read in routes.items()})
"""


class Tenant:
    """A container whose name, memory, restarts and counter are like no other's."""

    def __init__(self, bed, daemon, name, megabytes, earlier_runs):
        self.name, self.megabytes, self.earlier_runs = name, megabytes, earlier_runs
        self.count = 0
        self.group = bed.cgroups.child(name)
        for _ in range(earlier_runs):
            run_once(daemon, self.group, name)
        self.group.work(f"touch {megabytes} ready sleep").ready()
        await_running(daemon, name)
        assert restarts(daemon, name) == earlier_runs
        binds = [bind(bed, daemon.mount / source) for source in ("self", f"containers/{name}")]
        self.script = Script(bed, TENANT, name, *binds, daemon.mount, cgroup=self.group)
        assert self.script.hear() == "ready"

    def check(self, upgraded=False):
        """Another build may start the counter afresh. All else stays."""
        self.count += 1
        routes = self.script.resume().hear()
        if upgraded and parse_keyed(routes["bind of self"]["counters"]) == {self.name: 1}:
            self.count = 1
        for route, files in routes.items():
            where = f"{self.name}, {route}: {files}"
            assert all(text.endswith("\n") for text in files.values()), where
            assert parse_keyed(files["info"])["name"] == self.name, where
            assert self.megabytes <= int(files["memory_mb"]) < self.megabytes + 30, where
            assert int(files["restarts"]) == self.earlier_runs, where
            assert parse_keyed(files["counters"]) == {self.name: self.count}, where


def bind(bed, source):
    target = bed.folder()
    run("mount", "--bind", source, target)
    bed.defer(detach, target)
    return target


@pytest.fixture
def released(bed):
    """It runs from a copy, which upgrade() replaces."""
    return bed.daemon(program=Path(shutil.copy(released_program(), bed.folder())))


def upgrade(daemon):
    os.rename(shutil.copy(BUILD / "profilefs", f"{daemon.program}.new"), daemon.program)
    daemon.reload(signal.SIGUSR2)
    status = wait_until(lambda: (status := daemon.status())["reloads"] and status, "the upgrade")
    assert status["last_reload"].startswith("ok: upgraded to ")
    for pid in daemon.pid, status["worker_pid"]:
        assert os.path.samefile(f"/proc/{pid}/exe", daemon.program)


def test_each_container_keeps_its_binds_and_its_own_figures(bed, cgroups, released):
    # The gap and the order make the old daemon's slots differ from those of a fresh discovery.
    gone = cgroups.child("gone")
    gone.work("ready sleep").ready()
    run("sh", "-c", 'echo "gone:9|c" >"$0"', released.mount / "self/statsd", cgroup=gone)
    tenants = [Tenant(bed, released, *traits)
               for traits in (("web", 20, 2), ("db", 60, 0), ("cache", 100, 1))]
    gone.remove()
    wait_until(lambda: "gone" not in released.list("containers"))
    tenants[0].group.work("burn 0.5").wait()
    for tenant in tenants + tenants[1:] + tenants[2:]:
        tenant.check()
    tracing = released.status()["bpf"]

    upgrade(released)
    for tenant in tenants:
        assert set(released.keyed(f"containers/{tenant.name}/counters")) <= {tenant.name}
    for tenant in tenants:
        tenant.check(upgraded=True)
    tenants.append(Tenant(bed, released, "added", 140, 3))
    released.kill_worker()
    for tenant in tenants:
        tenant.check()

    assert released.status()["bpf"] == tracing
    for tenant in tenants[1:]:
        running_ms = released.rows(f"containers/{tenant.name}/blocked", "state")["running"]
        assert running_ms["total_ms"] < tenant.group.cpu_usage_us() / 1000 + 400, "web's 500 ms"


def test_a_podman_container_reads_through_the_upgrade(released, podman):
    readers = SteadyReaders.in_container(podman, released.mount, resets=1)
    released.wait_listed("readers")
    upgrade(released)
    info = podman.exec("readers", "cat", "/profile/info").stdout
    assert parse_keyed(info)["name"] == "readers"
    readers.finish()


def is_within(old, new):
    """A later release may add keys and columns, but must keep every one that was there."""
    if isinstance(old, dict):
        return all(key in new and is_within(value, new[key]) for key, value in old.items())
    if isinstance(old, list):
        return len(old) == len(new) and all(map(is_within, old, new))
    return old == new


def leave_a_past(daemon, cgroups):
    """Runs that end in different ways, a job, and a container that has restarted and lives on."""
    db, web, job = cgroups.child("db"), cgroups.child("web"), job_cgroup(cgroups, 7)
    run_once(daemon, db, "db", 5)
    db.work("touch 20 ready sleep").ready()
    web.set_memory_limit(64)
    run_once(daemon, web, "web", 3)
    for group in (web, job):
        group.work("threads 2 burn 0.05 ready sleep").ready()
    await_running(daemon, "web")
    run("sh", "-c", 'echo "rows:7|c" >"$0"', daemon.mount / "self/statsd", cgroup=web)
    wait_until(lambda: len(daemon.table("containers/slurm-7/history")) >= 3, "some history")
    for group in (web, job):
        group.remove()
    assert await_finished(daemon, "web", 2) == ["exit:3", "signal:9"]
    wait_until(lambda: daemon.keyed("jobs/7/info")["state"] == "exited", "the job to end")
    wait_until(lambda: daemon.list("containers") == ["db"])


# For a job that has ended these were of its last window, and are now worked out from its totals.
OF_WHOLE_RUN = "latency", "queue_size", "memory_mb", "cpu_percent"


def read_past(daemon):
    """By path: all that has ended, and the histories that still grow."""
    assert daemon.status()["store"] == "ok"
    assert restarts(daemon, "db") == 1
    assert (daemon.list("exited"), daemon.list("jobs")) == (["db", "slurm-7", "web"], ["7"])
    ended = {}
    for folder in ("exited/db", "exited/slurm-7", "exited/web", "jobs/7"):
        ended[folder] = dict.fromkeys(daemon.list(folder))
        profile = json.loads(daemon.read(f"{folder}/profile.json"))
        ended[f"{folder}/profile.json"] = profile
        profile["blocked"] = {row["state"]: row for row in profile["blocked"]}
        del profile["diagnosis"]  # it is not stored, but judged by the rules of the day
    for path in ("exited/db/restart_history", "exited/slurm-7/restart_history",
                 "exited/web/restart_history", "containers/db/restart_history",
                 "exited/slurm-7/history", "exited/web/history", "jobs/7/history",
                 "jobs/7/members"):
        ended[path] = daemon.table(path)
    job = ended["jobs/7/profile.json"]
    job["quantiles"] = [row for row in job["quantiles"] if row["metric"] not in OF_WHOLE_RUN]
    for row in job["members"] + ended["jobs/7/members"]:
        row.update(dict.fromkeys(OF_WHOLE_RUN))
    growing = {path: daemon.table(path) for path in ("containers/db/history", "node/history")}
    return ended, growing


def test_the_released_daemons_store_opens_whole(bed, cgroups, released):
    leave_a_past(released, cgroups)
    released.stop()  # so that what it shows next is what it has stored
    ended, growing = read_past(released.start())
    assert ended["exited/web/profile.json"]["counters"] == {"rows": 7}
    assert all(ended.values()) and min(map(len, growing.values())) >= 3
    released.stop()

    daemon = bed.daemon(state_dir=released.state_dir)
    reopened, grown = read_past(daemon)
    for path, content in ended.items():
        assert is_within(content, reopened[path]), (path, content, reopened[path])
    assert daemon.table("exited/db/diagnosis")[0]["rule"] == "failed"
    member, = daemon.table("jobs/7/members")
    cpu_ms = daemon.rows("jobs/7/quantiles", "metric")["cpu_time_ms"]["max"]
    assert member["cpu_percent"] == pytest.approx(100 * cpu_ms / member["uptime"], abs=0.1)
    for path, rows in growing.items():
        assert is_within(rows, grown[path][:len(rows)]), (path, rows, grown[path])

    cgroups.child("web").work("ready sleep").ready()
    await_running(daemon, "web")
    assert restarts(daemon, "web") == 2
    assert reasons(daemon, "web") == ["exit:3", "signal:9"]


def test_the_older_of_two_nodes_keeps_their_name_through_its_upgrade(bed):
    server = Server(bed).start()
    reader = start_node(bed, "reader", server.url)
    older = start_node(bed, "twin", server.url,
                       program=Path(shutil.copy(released_program(), bed.folder())))
    wait_joined(reader, older)
    newer = start_node(bed, "twin", server.url)
    wait_until(lambda: "an older node" in newer.status()["cluster_name"], "the clash to show")

    upgrade(older)
    wait_until(lambda: "duplicate" in older.status()["cluster_name"], "it to show again")
    assert "a newer node" in older.status()["cluster_name"]
