"""What the ticker, the watcher, the describer or the log waits for stops nothing else."""

import contextlib
import json
import os
import signal
import subprocess
from pathlib import Path

import pytest
from test_traffic import Namespace, assert_traffic, daemon_on
from test_untrusted import ROOTS_ID, USERS_ID, Storage, listing

from harness import NOBODY, parse_table, wait_until, workload
from harness.mounts import detach

pytestmark = pytest.mark.root


def wait_for_a_window(daemon, name):
    def rows():
        return len(daemon.table(f"containers/{name}/history"))

    before = wait_until(rows)
    wait_until(lambda: rows() > before, "a window to end")


def holding_netlink(marker):
    """Holding the kernel's own lock would stop the other tests, so each request for it is held."""
    return {"DELAY_ONLY": "netlink", "DELAY_MS": "100", "DELAY_WHILE": str(marker)}


def wait_for_traffic(daemon, subject, sent):
    wait_until(lambda: assert_traffic(daemon, subject, 0, sent) or True)


def test_traffic_and_windows_go_on_while_links_cannot_be_listed(bed, cgroups):
    hold, outside = bed.folder() / "hold", Namespace(bed)
    inside = Namespace(bed, cgroups.child("a"))
    cgroups.child("b").work("ready spin").ready()
    inside.plug("port", outside)
    inside.bridge(1, "port")
    daemon = bed.daemon(no_bpf=True, delays=holding_netlink(hold))
    wait_for_traffic(daemon, "containers/a", 0)
    hold.touch()
    inside.send(1, 2)
    wait_for_traffic(daemon, "containers/a", 2)
    wait_until(lambda: daemon.status()["link_timeouts"] > 0)
    wait_for_a_window(daemon, "b")


def test_a_link_that_comes_and_goes_meanwhile_is_counted_later(bed):
    hold, outside, node = bed.folder() / "hold", Namespace(bed), Namespace(bed)
    node.plug("port", outside)
    daemon = daemon_on(bed, node, delays=holding_netlink(hold))
    wait_for_traffic(daemon, "node", 0)
    hold.touch()
    node.plug("brief", outside, "eth1")
    node.address("brief", 2)
    node.send(2, 1)
    wait_until(lambda: "tx_bytes" not in daemon.keyed("node/net_stat"))
    node.ip("link del brief")
    hold.unlink()
    wait_for_traffic(daemon, "node", 1)


def test_a_link_that_comes_during_a_listing_brings_no_traffic(bed):
    hold, node, away, far = bed.folder() / "hold", *(Namespace(bed) for _ in range(3))
    away.plug("moves", far)
    away.address("moves", 1)
    away.send(1, 4)
    daemon = daemon_on(bed, node, delays=holding_netlink(hold))

    def events_are_read():
        rows = parse_table(Path(f"/proc/{node.pid}/net/netlink").read_text())
        return not any(row["Rmem"] for row in rows)

    hold.touch()
    node.plug("port", far, "eth1")
    wait_until(events_are_read)
    away.ip(f"link set moves netns {node.pid}")
    node.address("moves", 1)
    node.send(1, 1)
    hold.unlink()
    wait_for_traffic(daemon, "node", 1)


@contextlib.contextmanager
def hung_mount(bed, user, text):
    folder = bed.folder(owner=user)
    bed.defer(detach, folder, abort=True)
    server = bed.spawn(workload("null_fs"), folder, user, text).ready()
    server.send_signal(signal.SIGSTOP)
    try:
        yield folder
    finally:
        server.send_signal(signal.SIGCONT)


def test_a_hung_data_root_costs_only_its_names(bed, cgroups):
    with hung_mount(bed, 0, json.dumps({"Name": "/web"})) as folder:
        daemon = bed.daemon(docker_root=folder / "docker", no_bpf=True)
        cgroups.child(f"docker/{ROOTS_ID}").work("ready sleep").ready()
        daemon.wait_listed(ROOTS_ID[:12])
        cgroups.child("a").work("ready sleep").ready()
        daemon.wait_listed("a")
        assert daemon.status()["filesystem_timeouts"] == 1
    daemon.wait_listed("web")


@pytest.mark.parametrize("server", [0, NOBODY - 1])
def test_a_user_whose_files_hang_keeps_no_other_from_its_name(bed, cgroups, server):
    with hung_mount(bed, server, "") as folder:
        storage = Storage(bed, docker_root=folder / "docker", no_bpf=True)
        other = cgroups.child(f"user@{NOBODY - 1}.service")
        for directory in other.directories:
            os.chown(directory, NOBODY - 1, NOBODY - 1)
        other.child(f"docker-{ROOTS_ID}.scope").work("ready sleep", user=NOBODY - 1).ready()
        wait_until(lambda: storage.name(ROOTS_ID))
        storage.write(listing("web"))
        storage.start()
        wait_until(lambda: storage.name(USERS_ID) == f"web@{NOBODY}")


@pytest.mark.guest_6_1
def test_a_process_stuck_in_exec_stops_neither_discovery_nor_windows(bed, cgroups):
    """Which of its files make a reader wait depends on the kernel: stat, only io, or none."""
    folder = bed.folder()
    bed.defer(detach, folder, abort=True)
    server = bed.spawn(workload("null_fs"), folder).ready()
    parent = cgroups.child("stuck").spawn(workload("stuck_exec"), folder / "value",
                                          stdin=subprocess.PIPE).ready()
    cgroups.child("a").work("ready spin").ready()
    bed.defer(server.end)
    server.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, server.pid, os.WSTOPPED)
    print(file=parent.stdin, flush=True)
    parent.read_line()
    daemon = bed.daemon(no_bpf=True)
    wait_for_a_window(daemon, "a")
    wait_until(lambda: sorted(daemon.rows("top", "name")) == ["a", "stuck"])


def test_mounts_that_hold_a_probe_for_good_count_against_their_tenant(bed, cgroups, daemon):
    """More containers and mount namespaces buy no more, and local disks keep their sizes."""
    user = cgroups.child(f"user@{NOBODY}.service")
    for directory in user.directories:
        os.chown(directory, NOBODY, NOBODY)
    names = [f"{number}" * 64 for number in range(6)]
    for name in names:
        user.child(f"libpod-{name}.scope").spawn(
            "unshare", "--mount", workload("null_fs"), bed.folder(),
            env={**os.environ, "NULL_FS_DEAF": "1"}).ready()

    def has_sizes(name):
        return any(row["size_mb"] for row in daemon.table(f"containers/{name}/storage_info"))

    for name in names:
        wait_until(lambda: has_sizes(name))

    def stuck_probes():
        tasks = Path(f"/proc/{daemon.worker_pid()}/task")
        children = [pid for file in tasks.glob("*/children") for pid in file.read_text().split()]
        return [pid for pid in children if "probe" in Path(f"/proc/{pid}/comm").read_text()]

    assert len(wait_until(stuck_probes)) < len(names)


def test_a_log_that_nobody_reads_holds_up_no_recovery(bed):
    pipe = bed.folder() / "pipe"
    os.mkfifo(pipe)
    end = os.open(pipe, os.O_RDWR | os.O_NONBLOCK)
    bed.defer(os.close, end)
    daemon = bed.daemon(no_bpf=True, prefix=["sh", "-c", f'exec "$@" 2>{pipe}', "-"])
    with contextlib.suppress(BlockingIOError):
        while os.write(end, bytes(4096)):
            pass
    daemon.kill_worker()
    daemon.kill_worker()

    def tells_of_the_loss():
        with contextlib.suppress(BlockingIOError):
            if b"earlier lines were dropped" in os.read(end, 1 << 20):
                return True
        daemon.kill_worker()

    wait_until(tells_of_the_loss)
