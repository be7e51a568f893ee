"""Which cgroups are listed, under what names, and since when."""

import errno
import json
import os
import re
import signal
import subprocess
import time

import pytest
from harness import LAYOUT, NOBODY, parse_keyed, run, wait_until

pytestmark = pytest.mark.root

ID = "0123456789abcdef" * 4
OTHER_ID = "fedcba9876543210" * 4
POD = "6b1f0c52-3d5e-4c1a-9f7b-0a1b2c3d4e5f"

LAYOUTS = {
    f"docker/{ID}": (ID[:12], "docker"),
    f"system.slice/docker-{'1' * 64}.scope": ("1" * 12, "docker"),
    f"libpod_parent/libpod-{'2' * 64}": ("2" * 12, "podman"),
    f"machine.slice/libpod-{'3' * 64}.scope/container": ("3" * 12, "podman"),
    f"kubepods/burstable/pod{POD}/{'4' * 64}": ("4" * 12, "kubernetes"),
    f"kubepods.slice/kubepods-pod{POD.replace('-', '_')}.slice/cri-containerd-{'5' * 64}.scope":
        ("5" * 12, "kubernetes"),
    "lxc.payload.alpine/init.scope": ("alpine", "lxc"),
    "lxc/old": ("old", "lxc"),
    f"system.slice/kubepods-besteffort-pod1.slice:cri-containerd:{'6' * 64}":
        ("6" * 12, "kubernetes"),
    f"system.slice/nerdctl-{'7' * 64}.scope": ("7" * 12, "containerd"),
    "machine.slice/systemd-nspawn@box.service/payload": ("box", "nspawn"),
    "machine.slice/systemd-nspawn@bare.service": ("bare", "nspawn"),
    "machine/qemu-4-vm2.libvirt-qemu/emulator": ("vm2", "libvirt"),
    "machine.slice/machine-qemu\\x2d3\\x2dvm1.scope/vcpu0": ("vm1", "libvirt"),
    "system.slice/nginx.service": ("nginx.service", "systemd"),
    "system.slice/system-getty.slice/getty@tty1.service": ("getty@tty1.service", "systemd"),
    f"nomad.slice/share.slice/{POD}.redis.scope": (f"{POD}.redis", "nomad"),
    f"mesos/{POD}/leaf": (POD, "mesos"),
    "slurm/uid_1000/job_4711/step_0/task_0": ("slurm-4711", "slurm"),
    "system.slice/slurmstepd.scope/job_12/step_0/user/task_0": ("slurm-12", "slurm"),
    "system.slice/cron.service/profilefs-run-make": ("make", "profilefs-run"),
    "batch/a": ("batch-a", "cgroup"),
}
NOT_CONTAINERS = ["libpod_parent/conmon", "batch/conmon", f"machine.slice/libpod-conmon-{ID}.scope",
                  f"kubepods/burstable/pod{POD}/crio-conmon-{ID}", "lxc.monitor.alpine",
                  "lxc.pivot", "system.slice/slurmstepd.scope/system"]


def occupy(cgroups, path, **options):
    return cgroups.child(path, **options).work("ready sleep").ready()


def state(daemon, name):
    return daemon.keyed(f"containers/{name}/info")["state"]


def name_docker_container(root, identifier, name, **more):
    folder = root / "containers" / identifier
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "new").write_text(json.dumps({"ID": identifier, "Name": f"/{name}", **more}))
    (folder / "new").rename(folder / "config.v2.json")


def boot_ms():
    return time.clock_gettime(time.CLOCK_BOOTTIME) * 1000


def assert_started_between(daemon, directory, earliest_ms, latest_ms):
    """A process's start is recorded in ticks of 10 ms."""
    before = boot_ms()
    uptime = daemon.value(f"{directory}/uptime")
    assert before - latest_ms - 11 <= uptime <= boot_ms() - earliest_ms + 11


@pytest.mark.parametrize("daemon_first", [pytest.param(True, marks=pytest.mark.guest_6_1),
                                          False])
def test_every_layout_is_listed_and_nothing_else(bed, cgroups, daemon_first):
    daemon = bed.daemon(start=daemon_first)
    cgroups.child("never/used")
    occupy(cgroups, "system.slice/slurmstepd.scope").end()  # as its first slurmstepd does
    pids = {path: occupy(cgroups, path).pid for path in [*LAYOUTS, *NOT_CONTAINERS]}
    if not daemon_first:
        daemon.start()

    names = [name for name, _ in LAYOUTS.values()]
    assert daemon.list("containers") == sorted([*names, "cron.service"])
    for path, (name, runtime) in LAYOUTS.items():
        assert daemon.keyed(f"containers/{name}/info")["runtime"] == runtime
        assert daemon.list(f"containers/{name}/tasks") == [str(pids[path])]
        assert f"\ncontainer {name}\n" in re.sub(" +", " ", daemon.read(f"tasks/{pids[path]}/info"))
    assert daemon.keyed("containers/make/info")["parent"] == "cron.service"


def test_a_new_container_opens_at_once_and_goes_with_its_cgroup(cgroups, daemon):
    for index in range(20):
        cgroup = cgroups.child(f"new{index}")
        before = boot_ms()
        cgroup.work("sleep")
        assert daemon.value(f"containers/new{index}/uptime") <= boot_ms() - before + 11
        cgroup.remove()
        assert daemon.list("containers") == []


def test_a_plain_cgroup_stays_from_its_first_process_on(cgroups, daemon):
    cgroup = cgroups.child("a")
    assert daemon.list("containers") == []
    run("true", cgroup=cgroup)
    wait_until(lambda: state(daemon, "a") == "empty")
    with pytest.raises(OSError) as failure:
        daemon.read("containers/a/uptime")
    assert failure.value.errno == errno.ENODATA

    daemon.kill_worker()
    assert daemon.list("containers") == ["a"]
    daemon.stop()
    assert daemon.start().list("containers") == ["a"]


@pytest.mark.skipif(LAYOUT == "v2", reason="needs cgroup v1 hierarchies")
@pytest.mark.parametrize("no_bpf", [False, True])
def test_a_job_in_some_v1_hierarchies_alone(bed, cgroups, no_bpf):
    daemon = bed.daemon(no_bpf=no_bpf)
    service = cgroups.child("system.slice/slurmd.service", only=["name=systemd"])
    step = cgroups.child("slurm/uid_0/job_7/step_0", only=["freezer", "memory", "cpuacct"])
    process = step.work("touch 50 ready sleep").ready()
    service.add(process.pid)

    assert daemon.value("containers/slurm-7/memory_mb") == pytest.approx(50, abs=5)
    assert daemon.keyed(f"tasks/{process.pid}/info")["container"] == "slurm-7"
    process.end()
    daemon.wait_empty("slurm-7")


@pytest.mark.guest_6_1
def test_uptime_of_what_started_before_the_daemon(bed, cgroups):
    earliest = boot_ms()
    process = occupy(cgroups, "old")
    latest = boot_ms()
    wait_until(lambda: boot_ms() > latest + 300)
    occupy(cgroups, "old")
    daemon = bed.daemon()

    assert_started_between(daemon, "containers/old", earliest, latest)
    assert_started_between(daemon, f"tasks/{process.pid}", earliest, latest)
    assert_started_between(daemon, "node", 0, 0)
    process.end()
    daemon.kill_worker()
    assert_started_between(daemon, "containers/old", earliest, latest)


def test_uptime_prefers_the_runtimes_record(bed, cgroups):
    root = bed.folder()
    started = int(time.time()) - 5
    stamp = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(started))
    name_docker_container(root, ID, "web", State={"Running": True, "StartedAt": stamp})
    occupy(cgroups, f"docker/{ID}")
    daemon = bed.daemon(docker_root=root)
    started_ms = boot_ms() - (time.time() - started) * 1000
    assert_started_between(daemon, "containers/web", started_ms - 100, started_ms + 100)


def test_an_old_process_that_joins_starts_the_clock_then(bed, cgroups, daemon):
    process = bed.work("sleep 0.3 ready sleep").ready()
    earliest = boot_ms()
    cgroups.child("a").add(process.pid)
    assert state(daemon, "a") == "running"
    assert_started_between(daemon, "containers/a", earliest, boot_ms())


def test_names_follow_the_runtime_and_ids_resolve(bed, cgroups):
    root = bed.folder()
    daemon = bed.daemon(docker_root=root)
    occupy(cgroups, f"docker/{ID}")
    assert daemon.list("containers") == [ID[:12]]

    for name in ("web", "renamed"):
        name_docker_container(root, ID, name)
        wait_until(lambda: daemon.list("containers") == [name])
    for alias in (ID, ID[:12]):
        assert daemon.keyed(f"containers/{alias}/info")["name"] == "renamed"


def test_a_replacement_gets_the_name_that_its_forerunner_gives_up(bed, cgroups):
    root = bed.folder()
    daemon = bed.daemon(docker_root=root)
    for identifier in (ID, OTHER_ID):
        name_docker_container(root, identifier, "web")
        occupy(cgroups, f"docker/{identifier}")
    assert daemon.keyed("containers/web/info")["id"] == ID
    cgroups.child(f"docker/{ID}").remove()
    assert daemon.list("containers") == ["web"]
    assert daemon.keyed("containers/web/info")["id"] == OTHER_ID


def test_in_a_clash_roots_runtime_wins_and_names_survive_restarts(bed, cgroups):
    root = bed.folder()
    daemon = bed.daemon(docker_root=root)
    for directory in cgroups.child("user").directories:
        os.chown(directory, NOBODY, NOBODY)
    name_docker_container(root, ID, "a-b")
    paths = ["user/profilefs-run-a-b", "a/b", "a-b", f"docker/{ID}", "user/lxc/a-b"]
    for path in paths:
        occupy(cgroups, path)

    def names():
        return {daemon.keyed(f"containers/{name}/info")["cgroup"][len(cgroups.path) + 1:]: name
                for name in daemon.list("containers")}

    before = names()
    assert before.pop(f"docker/{ID}") == "a-b"
    assert before.pop("user/lxc/a-b") == f"a-b@{NOBODY}"
    assert len(before) == 3 and all(re.fullmatch("a-b@[a-f][0-9a-f]{7}", name)
                                    for name in before.values())
    cgroups.child(f"docker/{ID}").remove()
    before = names()
    daemon.kill_worker()
    assert names() == before
    daemon.stop()
    daemon.start()
    assert names() == before


def test_names_too_long_for_a_file_end_in_a_hash(cgroups, daemon):
    for last in "ab":
        occupy(cgroups, "/".join(["x" * 200] * 6 + [last]))
    names = daemon.list("containers")
    assert len(names) == 2 and all(re.fullmatch("x+-x+-[0-9a-f]{16}", name) for name in names)
    assert {daemon.keyed(f"containers/{name}/info")["cgroup"][-1] for name in names} == {"a", "b"}


def test_figures_include_descendants_and_a_process_has_one_container(cgroups, daemon):
    inner = cgroups.child("lxc/outer/lxc/inner").work("touch 60 ready sleep").ready()
    outer = cgroups.child("lxc/outer/plain").work("touch 40 ready sleep").ready()
    assert daemon.list("containers") == ["inner", "outer"]
    assert daemon.value("containers/outer/memory_mb") == pytest.approx(100, abs=6)
    assert daemon.list("containers/outer/tasks") == sorted(map(str, [inner.pid, outer.pid]))
    assert daemon.keyed(f"tasks/{inner.pid}/info")["container"] == "inner"
    assert daemon.keyed(f"tasks/{outer.pid}/info")["container"] == "outer"


def test_what_changed_while_no_worker_ran_is_caught_up(cgroups, daemon):
    occupy(cgroups, "stays")
    occupy(cgroups, "goes")
    assert daemon.list("containers") == ["goes", "stays"]

    def change_and_kill(worker):
        os.kill(worker, signal.SIGSTOP)
        cgroups.child("goes").remove()
        occupy(cgroups, "comes")
        os.kill(worker, signal.SIGKILL)

    daemon.replace_worker(change_and_kill)
    assert daemon.list("containers") == ["comes", "stays"]
    daemon.wait_listed("goes", "exited")
    assert daemon.value("containers/stays/restarts") == 0


@pytest.mark.parametrize("moved_in", [False, True])
def test_a_run_that_is_noticed_late_starts_when_its_process_came(cgroups, daemon, moved_in):
    if daemon.status()["bpf"] != "on":
        pytest.skip("only the tracer knows when a process came")
    older = cgroups.child("elsewhere").work("ready sleep").ready()
    wait_until(lambda: daemon.value(f"tasks/{older.pid}/uptime") > 300)

    worker = daemon.worker_pid()
    os.kill(worker, signal.SIGSTOP)
    try:
        cgroup = cgroups.child("a")
        earliest = boot_ms()
        if moved_in:
            cgroup.add(older.pid)
        else:
            cgroup.work("ready sleep").ready()
        latest = boot_ms()
        wait_until(lambda: boot_ms() > latest + 300)
    finally:
        os.kill(worker, signal.SIGCONT)

    daemon.wait_listed("a")
    wait_until(lambda: state(daemon, "a") == "running")
    before, uptime, after = boot_ms(), daemon.value("containers/a/uptime"), boot_ms()
    assert before - latest - 2 <= uptime <= after - earliest + 2


def test_cpu_percent_is_the_kernels_count_over_the_window(cgroups, daemon):
    cgroup = cgroups.child("a")
    cgroup.set_quota(0.3, period_us=10000)
    process = cgroup.work("spin")
    marks = [(boot_ms(), cgroup.cpu_usage_us())]
    while marks[-1][0] < marks[0][0] + 2100:
        time.sleep(0.02)
        marks.append((boot_ms(), cgroup.cpu_usage_us()))
    span = daemon.keyed("containers/a/cpu_stat")["window_ms"]
    percent = daemon.value("containers/a/cpu_percent")
    then, used = min(marks, key=lambda mark: abs(marks[-1][0] - span - mark[0]))
    assert 950 <= span <= 2500
    assert 0 < percent == pytest.approx((marks[-1][1] - used) / (marks[-1][0] - then) / 10, abs=2)

    process.end()
    wait_until(lambda: daemon.value("containers/a/cpu_percent") == 0)


def test_a_user_cannot_pass_for_another_container_or_join_its_job(bed, cgroups, daemon):
    for directory in cgroups.child("user").directories:
        os.chown(directory, NOBODY, NOBODY)
    for path in [f"profilefs-run-{ID[:12]}", "profilefs-run-web@1001", "slurm/uid_0/job_7"]:
        occupy(cgroups, f"user/{path}")
    assert daemon.list("containers") == [
        f"{name}@{NOBODY}" for name in (ID[:12], "slurm-7", "web@1001")]
    assert daemon.keyed(f"containers/slurm-7@{NOBODY}/info")["job"] == f"7@{NOBODY}"


def test_a_service_inside_a_container_never_has_the_hosts_name(cgroups, daemon):
    occupy(cgroups, "lxc/box/system.slice/nginx.service")
    box, service = daemon.list("containers")
    assert box == "box" and re.fullmatch("nginx.service@[a-f][0-9a-f]{7}", service)


def remake_unseen(cgroups, path, worker):
    """Removes a cgroup and makes it again while the worker stands still. Gives its new process."""
    os.kill(worker, signal.SIGSTOP)
    try:
        cgroups.child(path).remove()
        return occupy(cgroups, path)
    finally:
        os.kill(worker, signal.SIGCONT)


def test_a_run_does_not_end_with_the_figures_of_the_next(cgroups, daemon):
    cgroups.child("a").work("burn 0.2 ready sleep").ready()
    assert state(daemon, "a") == "running"
    remake_unseen(cgroups, "a", daemon.worker_pid())
    daemon.wait_listed("a", "exited")
    assert daemon.keyed("exited/a/cpu_stat")["usage_us"] >= 190000
    assert wait_until(lambda: daemon.value("containers/a/restarts")) == 1


def test_a_cgroup_remade_while_it_is_looked_at_is_one_restart(cgroups, daemon):
    """The worker is stopped at a different point of noticing the end each time."""
    worker, process = daemon.worker_pid(), occupy(cgroups, "a")
    for restarts in range(1, 41):
        wait_until(lambda: daemon.value("containers/a/uptime") > 60)
        assert daemon.value("containers/a/restarts") == restarts - 1
        os.kill(process.pid, signal.SIGKILL)
        stop_at = time.perf_counter() + restarts * 30e-6
        while time.perf_counter() < stop_at:
            continue
        process = remake_unseen(cgroups, "a", worker)
        wait_until(lambda: daemon.value("containers/a/restarts") >= restarts)


@pytest.mark.skipif(LAYOUT == "v1", reason="systemd marks only the unified hierarchy")
def test_a_service_restarts_only_with_a_new_invocation(cgroups, daemon):
    service = cgroups.child("system.slice/a.service")
    for restarts, invocation in enumerate([b"1" * 32, b"2" * 32]):
        os.setxattr(service.directory(), "trusted.invocation_id", invocation)
        for _ in range(3):
            command = service.work("sleep 0.06 ready sleep").ready()
            wait_until(lambda: daemon.value("containers/a.service/restarts") == restarts)
            command.end()
    wait_until(lambda: len(daemon.table("containers/a.service/restart_history")) == 2)
    assert daemon.value("containers/a.service/restarts") == 1


def test_an_open_file_in_self_stays_with_a_renamed_container(bed, cgroups):
    root = bed.folder()
    daemon = bed.daemon(docker_root=root)
    name_docker_container(root, ID, "web")
    script = "exec 3<self/info 4<containers/web/info; echo ready; read go; cat <&3; cat <&4"
    reader = cgroups.child(f"docker/{ID}").spawn(
        "sh", "-c", script, cwd=daemon.mount, stdin=subprocess.PIPE).ready()

    name_docker_container(root, ID, "old")
    name_docker_container(root, OTHER_ID, "web")
    occupy(cgroups, f"docker/{OTHER_ID}")
    wait_until(lambda: daemon.list("containers") == ["old", "web"])
    info = parse_keyed(reader.communicate("\n", timeout=20)[0])
    assert (info["name"], info["id"]) == ("old", ID)
