"""What the verifier accepts depends on the compiler as well as on the kernel."""

import os

import pytest

from harness import SOURCE, need_program, parse_keyed, run

pytestmark = [pytest.mark.root, pytest.mark.timeout(900)]

TRACED = ("bpf", "sockets", "disk_waits", "disk_space", "oom_trace", "memory_peaks", "stacks")
SAMPLE = """mkdir /run/profile && "$0" /run/profile && cd /run/profile || exit
    cat node/stacks/1/cpu.folded >/dev/null; cat status"""


@pytest.fixture(scope="module")
def build(module_bed):
    folder = module_bed.folder()
    run("cmake", "-S", SOURCE, "-B", folder, "-G", "Ninja", "-DPROFILEFS_TESTS=OFF",
        "-DPROFILEFS_WERROR=ON", "-DCMAKE_BUILD_TYPE=None",
        f"-DBPF_CLANG={need_program('clang-19')}")
    run("cmake", "--build", folder, "--parallel", os.cpu_count(), timeout=800)
    return folder


@pytest.mark.parametrize("kernel", ["6.1", "6.12"])
def test_all_that_clang_19_compiles_is_loaded(build, kernel):
    status = parse_keyed(run(SOURCE / "tests/guest/run", "--kernel", kernel, "--", "sh", "-c",
                             SAMPLE, build / "profilefs", timeout=400,
                             env={**os.environ, "PROFILEFS_BUILD": str(build)}).stdout)
    assert {key: status[key] for key in TRACED if status[key].split(",")[0] != "on"} == {}
