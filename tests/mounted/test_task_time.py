"""avg_task_time."""

import errno
import statistics
import subprocess
import sys

import pytest

from harness import WORK
from harness.begin_time import favour

pytestmark = pytest.mark.root

# Runs twenty children, four at a time, and prints how long each lived.
PARENT = """
import os, sys, time
print("ready", flush=True)
input()
for wave in range(5):
    born = {}
    for _ in range(4):
        start = time.monotonic()
        born[os.posix_spawn(sys.argv[1], ["work", "sleep", "0.2"], {})] = start
    while born:
        start = born.pop(os.wait()[0])
        print((time.monotonic() - start) * 1000, flush=True)
input()
"""


def test_twenty_processes_of_200_ms(cgroups, daemon):
    group = cgroups.child("a")
    favour(cgroups)
    parent = group.spawn(sys.executable, "-c", PARENT, WORK, stdin=subprocess.PIPE).ready()
    paths = ["containers/a/avg_task_time", f"tasks/{parent.pid}/avg_task_time"]
    for path in paths:
        with pytest.raises(OSError) as error:
            daemon.read(path)
        assert error.value.errno == errno.ENODATA

    print(file=parent.stdin, flush=True)
    mean = statistics.mean(float(parent.read_line()) for _ in range(20))
    for path in paths:
        assert daemon.value(path) == pytest.approx(mean, rel=0.1)
    assert daemon.value("node/avg_task_time") > 0

    shown = [daemon.read(path) for path in paths]
    daemon.kill_worker()
    assert [daemon.read(path) for path in paths] == shown


def test_threads_are_not_processes_and_inner_containers_count(cgroups, daemon):
    outer = cgroups.child("outer")
    outer.work("ready sleep").ready()
    daemon.wait_listed("outer")
    inner = cgroups.child("outer/inner")
    process = inner.work("ready input threads 50 sleep 0.001", stdin=subprocess.PIPE).ready()
    daemon.wait_listed("outer-inner")
    least = daemon.value(f"tasks/{process.pid}/uptime") - 10
    process.stdin.close()
    process.wait()
    assert daemon.value("containers/outer/avg_task_time") >= least
    assert daemon.value("containers/outer/avg_task_time") == daemon.value(
        "containers/outer-inner/avg_task_time")
