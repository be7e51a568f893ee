"""A build without each optional part: it says so, and the rest works."""

import os
import re

import pytest

from harness import SOURCE, run, wait_until, workload
from harness.nats import Server
from harness.stacks import Sampling

pytestmark = [pytest.mark.root, pytest.mark.timeout(900)]

LIBRARIES = {"bpf": "libbpf", "stacks": "libdw", "nats": "libnats", "libcgroup": "libcgroup"}


@pytest.mark.parametrize("option, left_out", [
    ("BPF", ["bpf", "stacks"]), ("STACKS", ["stacks"]), ("NATS", ["nats"]),
    ("LIBCGROUP", ["libcgroup"])])
def test_a_build_without(bed, cgroups, option, left_out):
    build = bed.folder()
    run("cmake", "-S", SOURCE, "-B", build, "-G", "Ninja", f"-DPROFILEFS_{option}=OFF",
        "-DPROFILEFS_WERROR=ON", "-DCMAKE_BUILD_TYPE=None")
    run("cmake", "--build", build, "--parallel", os.cpu_count(), timeout=800)
    program = build / "profilefs"
    linked = re.findall(r"NEEDED +(\w+)", run("objdump", "-p", program).stdout)
    assert [part for part, library in LIBRARIES.items() if library not in linked] == left_out

    url = Server(bed).start().url
    if "nats" in left_out:
        for words in (["--check"], ["-f"]):
            refused = run(program, *words, "--cluster", url, bed.folder(), check=False)
            assert refused.returncode != 0 and "NATS was left out" in refused.stderr
    daemon = bed.daemon(program=program, cluster=None if "nats" in left_out else url)
    wait_until(lambda: re.match("standalone" if "nats" in left_out else "connected",
                                daemon.status()["cluster"]))
    status = daemon.status()
    assert status["left_out"].split() == left_out
    for part in ("bpf", "stacks"):
        assert status[part] == ("off: left out of this build" if part in left_out else "on")

    web = cgroups.child("web")
    web.work("touch 50 ready tick 0.01").ready()
    web.spawn(workload("callers"), "deep").ready()
    wait_until(lambda: daemon.value("containers/web/latency") > 0)
    assert daemon.value("containers/web/memory_mb") == pytest.approx(50, abs=10)
    assert daemon.keyed("containers/web/latency_stat")["source"] == \
        ("schedstat" if "bpf" in left_out else "bpf")
    subject = daemon.mount / "containers/web"
    if "stacks" in left_out:
        refused = run("cat", subject / "stacks/1/cpu.folded", check=False)
        assert "No data available" in refused.stderr
    else:
        assert Sampling(bed, subject).cpu.us("descend;burn")

    # Whatever has been left out, no file brings the worker down or keeps its reader waiting.
    for folder in (daemon.mount, daemon.mount / "node", subject):
        run("find", folder, "-maxdepth", 1, "-type", "f", "-exec", "cat", "{}", "+", check=False)
    assert daemon.status()["worker_restarts"] == 0

    told = run(build / "profilefs-run", "--mount", daemon.mount, "--name", "kept", "true",
               cgroup=cgroups.child("shell"))
    assert "kept" in os.listdir(daemon.mount / "exited"), told.stderr
