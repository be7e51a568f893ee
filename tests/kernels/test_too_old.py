"""Linux 5.10, which has BTF but not what most of the programs need."""

import platform

import pytest

from harness import run, wait_until

pytestmark = [pytest.mark.root, pytest.mark.skipif(
    not platform.release().startswith("5.10."), reason="tests/run guest_5_10 boots that kernel")]

UNLIMITED = ["prlimit", "--memlock=unlimited"]


@pytest.mark.parametrize("prefix", [[], UNLIMITED], ids=["little locked memory", "unlimited"])
def test_each_source_says_why_it_is_off_and_the_rest_works(bed, cgroups, prefix):
    daemon = bed.daemon(prefix=prefix)
    status = daemon.status()
    print(*(f"{key}: {value}" for key, value in status.items() if "off" in str(value)), sep="\n")
    for source in ("bpf", "disk_waits", "disk_space", "memory_peaks"):
        assert status[source].startswith("off: cannot load the programs (they need Linux 5.14")
    assert ("RLIMIT_MEMLOCK" in status["bpf"]) == (not prefix)
    assert status["sockets"] == "off: it needs bpf"
    assert status["stacks"] == "off: it needs BPF"

    cgroups.child("web").work("touch 50 ready tick 0.01").ready()
    daemon.wait_listed("web")
    assert 45 <= daemon.value("containers/web/memory_mb") <= 55
    wait_until(lambda: daemon.value("containers/web/latency") > 0)
    assert daemon.keyed("containers/web/latency_stat")["source"] == "schedstat"
    assert "Diagnosis" in daemon.read("containers/web/summary")
    assert "WARNING" not in run("dmesg").stdout


def test_the_oom_killer_is_traced_all_the_same(bed, cgroups):
    daemon = bed.daemon(prefix=UNLIMITED)
    assert daemon.status()["oom_trace"] == "on"
    cgroup = cgroups.child("greedy")
    cgroup.work("ready sleep").ready()
    daemon.wait_listed("greedy")
    cgroup.write("memory.max", 32 << 20)
    victim = cgroup.work("touch 100")
    (row,) = wait_until(lambda: daemon.table("containers/greedy/oom_history"))
    assert row["pid"] == victim.pid
