"""Who sees what."""

import json
import os
import re
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness import BUILD, CPUS, NOBODY, WORK, parse_keyed, parse_table, run, wait_until
from harness.scripts import Script, run_script
from harness.tenants import as_user, with_procfs

pytestmark = pytest.mark.root

OTHER_USER = 4321
NEW_PID_NAMESPACE = ["unshare", "--pid", "--fork", "--kill-child"]


def file_names(directory, **wanted):
    """From the daemon's own tables, so that a file added later is tested too."""
    rows = json.loads(run(BUILD / "tests/tools/list_files").stdout)
    names = [row["name"] for row in rows if directory in row["directories"]
             and all(row[key] == value for key, value in wanted.items())]
    assert names or directory == "request"
    return names


def paths_in(folders):
    return [f"{folder}/{name}" for folder, directory in folders.items()
            for name in file_names(directory)]


def read_all(daemon, paths, **placement):
    """Each file's content, or the name of its error."""
    source = "say({path: attempt(text, f'{sys.argv[1]}/{path}') for path in sys.argv[2:]})"
    return run_script(source, daemon.mount, *paths, **placement)


def read_as_root_until(done, daemon, paths):
    """Fills whatever the kernel would share between readers."""
    while not done.is_set():
        run("busybox", "cat", *paths, cwd=daemon.mount, check=False)


@pytest.mark.timeout(180)
def test_a_confined_reader_learns_nothing_about_another_container(cgroups, daemon, podman):
    cpu = ["--cpuset-cpus", str(CPUS[0])]
    podman.run("secret-past", "true")
    secret_id = podman.start("secret", "work", "name", "secret-command", "touch", "150", "spin",
                             options=[*cpu, "--label", "profilefs.job=secret-job"])
    podman.start("spy", "work", "spin", options=[*cpu, "-v", f"{daemon.mount}:/profile"])
    run("sh", "-c", 'echo "secret_rows:1|c" >"$1"', "-", daemon.mount / "self/statsd")
    wait_until(lambda: "secret" in daemon.rows("containers/spy/neighbors", "name"))
    daemon.wait_listed("secret-past", "exited")

    node, pid = os.readlink(daemon.mount / "node"), podman.pid("secret")
    hidden = {"containers/secret": "container", f"containers/{secret_id}": "container",
              f"{node}/containers/secret": "container", f"tasks/{pid}": "task",
              f"containers/secret/tasks/{pid}": "task", f"containers/spy/tasks/{pid}": "task",
              f"self/tasks/{pid}": "task", "exited/secret-past": "container",
              "jobs/label-secret-job": "job", "cluster": "cluster"}
    shown = {".": "root", "self": "container", "self/.": "self", "containers/spy": "container",
             "self/tasks/1": "task", f"tasks/{podman.pid('spy')}": "task"}
    node_values = [f"{node}/{name}" for name in file_names("node", form="value")]
    forbidden = [*paths_in(hidden), *sorted(set(paths_in({node: "node"})) - set(node_values))]
    allowed = paths_in(shown) + node_values

    def spy(script, paths=()):
        return podman.exec("spy", "sh", "-c", f"cd /profile; {script}", "-", *paths,
                           check=False).stdout

    # cat tries sendfile, and head uses read.
    read_twice = 'cat "$@"; head -v -c 1000000 "$@" 2>&1'
    blaming = [f"self/{name}" for name in file_names("container")]
    seen = spy(read_twice, blaming)
    wait_until(lambda: "(other)" in spy("cat self/neighbors"))
    for name in "secret", "spy":
        os.kill(podman.pid(name), signal.SIGSTOP)

    done = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        root = pool.submit(read_as_root_until, done, daemon,
                           [path for path in forbidden + allowed if "perf_stat" not in path])
        try:
            assert spy('cat "$@"; head -q "$@"', forbidden) == ""
            assert spy('stat "$@"; ls "$@"', [path for path in hidden if path != "cluster"]) == ""
            seen += spy(f"{read_twice}; find .", allowed)
            top, metrics = spy("cat top"), spy("cat metrics.prom")
        finally:
            done.set()
        root.result()

    assert "secret" not in seen and secret_id[:12] not in seen
    assert not re.search(rf"tasks/{pid}\b", seen)
    assert re.findall(r"^==> (.*) <==$", seen, re.MULTILINE) == blaming + allowed
    assert "\nname spy\n" in seen
    assert [row["name"] for row in parse_table(top)] == ["spy"]
    assert set(re.findall(r'container="([^"]+)"', metrics)) == {"spy"}
    assert "secret" in daemon.read("metrics.prom")


@pytest.mark.guest_6_1
def test_a_confined_reader_sees_what_lies_in_its_container_and_not_what_it_lies_in(cgroups, daemon):
    outer = cgroups.child("lxc.payload.outer")
    inner = outer.child("lxc.payload.inner")
    for container in outer.child("init"), inner:
        container.work("ready sleep").ready()
    daemon.wait_listed("inner")
    listing = "say(sorted(os.listdir(sys.argv[1])))"
    containers = daemon.mount / "containers"
    assert run_script(listing, containers, cgroup=outer.child("init")) == ["inner", "outer"]
    assert run_script(listing, containers, cgroup=inner) == ["inner"]

    paths = ["self/info", "self/profile.json", "self/summary", "tasks/self/info"]
    seen = read_all(daemon, paths, cgroup=inner)
    assert parse_keyed(seen["self/info"])["parent"] == "(other)"
    assert parse_keyed(seen["tasks/self/info"])["cgroup"] == "(other)/lxc.payload.inner"
    assert "outer" not in json.dumps(seen)
    assert daemon.keyed("containers/inner/info")["parent"] == "outer"


def test_a_pid_namespace_confines_a_reader_that_is_in_no_container(cgroups, daemon):
    cgroups.child("a").work("ready sleep").ready()
    paths = ["self/memory_mb", "self/top", "self/tasks/1/info", "containers/a/uptime",
             f"tasks/{os.getpid()}/info", "tasks/self/info"]
    seen = read_all(daemon, paths, prefix=NEW_PID_NAMESPACE)
    assert int(seen["self/memory_mb"]) > 0 and seen["self/top"] == "EACCES"
    assert parse_keyed(seen["self/tasks/1/info"])["pid"] == 1
    assert parse_keyed(seen["tasks/self/info"])["pid"] > 1
    assert seen["containers/a/uptime"] == seen[f"tasks/{os.getpid()}/info"] == "ENOENT"
    assert run("ls", daemon.mount / "self/tasks").stdout.count("\n") > 10
    assert run(*NEW_PID_NAMESPACE, "ls", daemon.mount / "self/tasks").stdout == "1\nself\n"


def test_a_reader_that_cannot_be_identified_is_refused(bed):
    """Seen from a daemon in a PID namespace of its own, a reader outside it has no PID."""
    daemon = bed.daemon(start=False)
    *words, mount = daemon.command()
    script = 'mount -t proc proc /proc && "$@" && cat "$MOUNT/node/uptime" && exec sleep 100'
    inside = bed.spawn(*NEW_PID_NAMESPACE, "--mount", "sh", "-c", script, "-", *words, mount,
                       env={**daemon.env, "MOUNT": mount})
    assert int(inside.read_line()) > 0
    for path in "README", "node/uptime", "containers":
        with pytest.raises(PermissionError):
            os.open(f"/proc/{inside.pid}/root{mount}/{path}", os.O_RDONLY)


def test_self_is_the_readers_container_or_else_the_node(cgroups, daemon):
    assert daemon.keyed("self/info")["name"] == os.uname().nodename
    assert os.readlink(daemon.mount / "tasks/self") == str(os.getpid())
    with ThreadPoolExecutor(1) as thread:
        assert thread.submit(daemon.keyed, "tasks/self/info").result()["pid"] == os.getpid()
    assert "neighbors" not in daemon.list("self")

    source = """
        while True:
            name = text(sys.argv[1] + "/info").splitlines()[0]
            say([name, "neighbors" in os.listdir(sys.argv[1])])
            input()
    """
    reader = Script(cgroups.bed, source, daemon.mount / "self", cgroup=cgroups.child("a"))
    assert reader.hear() == ["name a", True]
    cgroups.child("b").add(reader.pid)
    assert reader.resume().hear() == ["name b", True]


def test_a_user_gets_the_private_files_of_its_own_tasks_only(bed, cgroups, daemon):
    container = cgroups.child("a")
    own, other = (container.work("ready sleep", user=user).ready().pid
                  for user in (NOBODY, OTHER_USER))
    private = file_names("task", access="owner")
    assert {"blocked", "io_stat", "perf_stat"} <= set(private)
    folders = {f"tasks/{own}": "task", f"tasks/{other}": "task", "containers/a": "container",
               "node": "node", ".": "root"}
    as_root = read_all(daemon, paths_in(folders))
    seen = read_all(daemon, paths_in(folders), user=NOBODY)
    assert [path for path in seen if seen[path] == "EACCES"] == [
        f"tasks/{other}/{name}" for name in private]

    def measured(profile, name):
        part = json.loads(profile).get(name)
        return bool(part) and (isinstance(part, list) or any(x is not None for x in part.values()))

    for name in private:
        assert measured(as_root[f"tasks/{other}/profile.json"], name)
        assert measured(seen[f"tasks/{own}/profile.json"], name)
        assert not measured(seen[f"tasks/{other}/profile.json"], name)
    assert run("test", "-r", daemon.mount / f"tasks/{other}/blocked", user=NOBODY,
               check=False).returncode == 1


@pytest.mark.parametrize("namespace", ["pid", "pid and user"])
def test_in_a_container_private_files_are_for_the_owner_and_its_root(bed, daemon, namespace):
    source = """
        import ctypes

        def become(user):
            os.setgroups([])
            os.setresgid(user, user, user)
            os.setresuid(user, user, user)
            ctypes.CDLL(None).prctl(4, 1)  # PR_SET_DUMPABLE, as an exec would

        def start(user, work):
            ready, done = os.pipe()
            if (pid := os.fork()) == 0:
                become(user)
                work()
                os.write(done, b".")
                input()
            os.read(ready, 1)
            return pid

        if sys.argv[2] != "pid":
            assert ctypes.CDLL(None).unshare(0x10000000) == 0  # CLONE_NEWUSER
        say(int(os.readlink("/proc/self")))
        input()
        path = f"{sys.argv[1]}/self/tasks/{start(33, int)}/io_stat"
        for user in 0, 33, 34:
            start(user, lambda: say(attempt(text, path)))
        input()
    """
    inside = Script(bed, source, daemon.mount, namespace, prefix=NEW_PID_NAMESPACE)
    pid = inside.hear()
    for name in ("uid_map", "gid_map") if namespace != "pid" else ():
        Path(f"/proc/{pid}/{name}").write_text("0 200000 1000")
    root, owner, other = inside.resume().hear(), inside.hear(), inside.hear()
    assert "read_bytes" in root and "read_bytes" in owner and other == "EACCES"


@pytest.mark.parametrize("side", ["reader", "daemon"])
def test_a_user_learns_nothing_that_hidepid_hides(bed, cgroups, side):
    hiding = with_procfs("hidepid=2,gid=777")
    daemon = bed.daemon(start=False)
    if side == "daemon":
        run("mount", "--bind", "--make-shared", daemon.folder, daemon.folder)
        daemon.prefix = hiding
    daemon.start()
    view = hiding if side == "reader" else []

    container = cgroups.child("a")
    own = container.work("name own-command ready sleep", user=NOBODY).ready().pid
    other = container.work("name secret-command ready spin", user=OTHER_USER).ready().pid
    batch = cgroups.child("profilefs-run-batch")
    daemon.wait_listed("batch")
    stage = 'for n in 1 1 1 1 9; do "$1" name secret-slow sleep 0.$n & done; wait'
    batch.spawn("sh", "-c", f"{stage}; exec sleep 99", "-", WORK)
    wait_until(lambda: "secret-slow" in daemon.read("containers/batch/stragglers"))

    hidden = paths_in({f"tasks/{other}": "task", f"containers/a/tasks/{other}": "task"})
    shown = paths_in({f"tasks/{own}": "task", "containers/a": "container", "node": "node",
                      "containers/batch": "container", ".": "root", "cluster": "cluster"})
    shown = [path for path in shown if "perf_stat" not in path]
    assert "secret-command" in daemon.read(f"tasks/{other}/threads")
    seen = read_all(daemon, hidden + shown, prefix=view + as_user(NOBODY))
    assert {seen[path] for path in hidden} == {"ENOENT"}
    assert "secret" not in json.dumps(seen)
    assert [row["command"] for row in parse_table(seen["containers/a/top"])] == ["own-command"]

    def listing(*user):
        return run(*view, *as_user(*user), "ls", daemon.mount / "containers/a/tasks").stdout.split()

    assert listing(NOBODY) == [str(own)]
    assert sorted(map(int, listing(NOBODY, "--groups=777"))) == sorted([own, other])


@pytest.mark.guest_6_1
def test_a_users_own_mount_has_self_and_keeps_to_the_users_rights(bed, cgroups):
    daemon = bed.daemon(user=NOBODY)
    container = cgroups.child("a")
    own, other = (container.work("ready sleep", user=user).ready().pid
                  for user in (NOBODY, OTHER_USER))
    paths = ["self/info", "tasks/self/memory_mb", f"tasks/{own}/io_stat", f"tasks/{other}/io_stat",
             f"tasks/{other}/uptime"]
    info, memory, own_io, other_io, uptime = read_all(daemon, paths, user=NOBODY,
                                                      cgroup=container).values()
    assert parse_keyed(info)["name"] == "a" and int(memory) > 0 and int(uptime) > 0
    assert "read_bytes" in own_io and other_io == "EACCES"
