"""Other monitors, from Debian's packages, to set the daemon's cost beside."""

import json
import os
import socket
from subprocess import DEVNULL

from .unpacked import unpacked
from .waiting import wait_until

NETDATA_PACKAGES = ["netdata-core", "libnetfilter-acct1", "libuv1", "libmnl0", "libjson-c5"]
NETDATA_SETTINGS = """
[global]
    run as user = root
    update every = {seconds}
    process scheduling policy = keep
    OOM score = keep
[directories]
    config = {folder}
    stock config = {root}/usr/lib/netdata/conf.d
    plugins = {folder}
    web = {folder}
    cache = {folder}
    lib = {folder}
    log = {folder}
    lock = {folder}
    home = {folder}
[db]
    update every = {seconds}
[web]
    bind to = unix:{folder}/socket
[ml]
    enabled = no
[health]
    enabled = no
[plugins]
    enable running new plugins = no
    diskspace = no
    idlejitter = no
    statsd = no
    tc = no
[plugin:cgroups]
    max cgroups to allow = 100000
    search for cgroups in subpaths matching = {cgroup} {cgroup}/* /
    enable by default cgroups matching = {cgroup}/*
    run script to rename cgroups matching = !*
    script to get cgroup network interfaces = /bin/true
"""


def atop_program():
    return unpacked("atop", lambda: ["atop"]) / "usr/bin/atop"


def start_atop(bed, seconds):
    """It would otherwise turn on process accounting for the whole machine."""
    return bed.spawn(atop_program(), "-w", bed.folder() / "atop.log", seconds,
                     env={"ATOPACCT": ""})


def _ask_netdata(path, what):
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(20)
        connection.connect(str(path))
        connection.sendall(f"GET {what} HTTP/1.1\r\nConnection: close\r\n\r\n".encode())
        return json.loads(connection.makefile("rb").read().partition(b"\r\n\r\n")[2])


def start_netdata(bed, seconds, cgroup, count):
    """Only its collectors of the machine and of the `count` cgroups below one, with no network."""
    root, folder = unpacked("netdata", lambda: NETDATA_PACKAGES), bed.folder()
    (folder / "netdata.conf").write_text(
        NETDATA_SETTINGS.format(root=root, folder=folder, seconds=seconds, cgroup=cgroup))
    (folder / ".opt-out-from-anonymous-statistics").touch()
    libraries = ":".join(str(each) for each in root.glob("**/*-linux-gnu"))
    process = bed.spawn("unshare", "--net", root / "usr/sbin/netdata", "-D", "-c",
                        folder / "netdata.conf", stdout=DEVNULL, stderr=DEVNULL,
                        env={**os.environ, "LD_LIBRARY_PATH": libraries, "DO_NOT_TRACK": "1"})

    def charted():
        charts = _ask_netdata(folder / "socket", "/api/v1/charts")["charts"].values()
        return sum(chart["context"] == "cgroup.cpu" for chart in charts)

    wait_until(lambda: charted() >= count, "Netdata's charts", timeout=180, interval=5)
    return process
