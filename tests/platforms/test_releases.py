"""The quick start, from a clone, on a newer Debian and an older one."""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest

from harness import BUILD, SOURCE, need_program, run, wait_until, workload
from harness.nats import Server
from harness.systems import INSTALL_SECONDS, Root, clone_into, debian, packages_in
from harness.unpacked import made_once

pytestmark = [pytest.mark.root, pytest.mark.timeout(2 * INSTALL_SECONDS)]

CLONE = "/srv/profilefs"
RUNNER = f"{CLONE}/build/profilefs-run"
DEBIAN_13_SOURCES = "deb-src http://deb.debian.org/debian trixie main\n"


def quickstart(root, cgroups, *options, check=True):
    return root.run(f"{CLONE}/packaging/quickstart", "--window", 1, "--cgroup-root", cgroups.path,
                    *options, timeout=INSTALL_SECONDS, check=check)


def check_stacks(root, cgroups):
    cgroups.child("busy").spawn(workload("callers"), "deep").ready()
    wait_until(lambda: "busy" in root("ls", "/profile/containers").split())
    assert "descend;descend;burn" in root("cat", "/profile/containers/busy/stacks/1/cpu.folded")


def check_store_and_crash(root):
    before = root.status()
    assert (before["store"], before["worker_restarts"]) == ("ok", 0)
    wait_until(lambda: root.run("cat", "/profile/at/1s-ago/node/info", check=False).stdout)
    root("sh", "-c", f"kill -KILL {before['worker_pid']}")
    wait_until(lambda: root.status()["worker_restarts"] == 1)
    assert "kept" in root("ls", "/profile/exited").split()


def test_debian_13_with_nothing_installed(bed, cgroups):
    root = Root(bed, debian("trixie"))
    shutil.copytree(clone_into(bed.folder()), f"{root.path}{CLONE}", symlinks=True)
    assert "Try:" in quickstart(root, cgroups).stdout
    status = root.status()
    assert status["left_out"] == "none"
    assert not [key for key, value in status.items() if "programs" in str(value)]
    root.check_main_job(cgroups, runner=RUNNER)
    check_stacks(root, cgroups)
    check_store_and_crash(root)


def oldest_cmake():
    return made_once("cmake-3.20", lambda folder: run(
        need_program("micromamba"), "create", "--yes", "--prefix", folder / "env", "--channel",
        "conda-forge", "cmake=3.20", timeout=600)) / "env"


def follow_the_manual(root, library):
    """With Debian 13's source in place of the clone."""
    page = (SOURCE / "man/profilefs-platforms.7").read_text().replace("\\-", "-")
    version, commands = re.search(f"^git clone --branch v(\\S+) \\S+/{library}\n(.*?)^\\.EE",
                                  page.replace("\\e\n", ""), re.M | re.S).groups()
    root("sh", "-ec", f"""cd /opt; apt-get source --download-only --only-source {library}
        mkdir {library}; tar -xf {library}_{version}.orig.tar.?z -C {library} --strip-components=1
        {commands}""", timeout=INSTALL_SECONDS)


def debian_11():
    present = set(packages_in("packaging/build-packages")) - {"libnats-dev"}
    return debian("bullseye", *sorted(present), "clang-16", "libssl-dev", "make", "xz-utils")


@pytest.fixture
def old_libraries(bed):
    """An environment in which this machine's build runs on libfuse 3.10 and SQLite 3.34."""
    folder = bed.folder()
    for name in ("lib/*/libfuse3.so.3", "usr/lib/*/libsqlite3.so.0"):
        shutil.copy(next(debian_11().glob(name)), folder)
    environment = {**os.environ, "LD_LIBRARY_PATH": str(folder)}
    assert run("ldd", BUILD / "profilefs", env=environment).stdout.count(str(folder)) == 2
    return environment


def test_the_unit_tests_of_sql_pass_on_the_oldest_sqlite(old_libraries):
    users = [path.stem for path in SOURCE.glob("tests/unit/*_test.c")
             if re.search(r"sqlite3_|(known|temporary)_store", path.read_text())]
    assert users
    for name in users:
        run(BUILD / "tests/unit" / name, env=old_libraries, timeout=300)


def test_mounts_work_with_the_oldest_libfuse(old_libraries):
    run(sys.executable, "-m", "pytest", "-q", "--numprocesses=5", "--dist=loadgroup",
        "-m", "not alone and not guest_only",
        *(SOURCE / f"tests/mounted/test_{name}.py"
          for name in ("command", "events", "lifetimes", "readers", "recovery", "store", "writes")),
        env={**os.environ, "DAEMON_LIBRARIES": old_libraries["LD_LIBRARY_PATH"]}, timeout=900)


def test_debian_11_whose_libraries_are_as_old_as_ubuntu_22_04s_and_rhel_9s(bed, cgroups):
    root = Root(bed, debian_11())
    shutil.copytree(clone_into(bed.folder()), f"{root.path}{CLONE}", symlinks=True)
    assert "CMake 3.20 or higher is required" in quickstart(root, cgroups, check=False).stderr

    shutil.copytree(oldest_cmake(), root.path / "opt/cmake", symlinks=True)
    (root.path / "usr/local/bin/cmake").symlink_to("/opt/cmake/bin/cmake")
    root("rm", "-rf", f"{CLONE}/build")
    assert "core needs glibc 2.34 or later" in quickstart(root, cgroups, check=False).stderr

    shutil.copy(Path(__file__).with_name("newer.h"), root.path / "opt")
    root("sed", "-i", "s/__reserved_1 *: 30;/build_id : 1, inherit_thread : 1, __reserved_1 : 28;/",
         "/usr/include/linux/perf_event.h")
    root("rm", "-rf", f"{CLONE}/build")
    root("cmake", "-S", CLONE, "-B", f"{CLONE}/build", "-G", "Ninja", "-DPROFILEFS_PARTS=AUTO",
         "-DPROFILEFS_TESTS=OFF", "-DCMAKE_BUILD_TYPE=None",
         "-DCMAKE_C_FLAGS=-include /opt/newer.h")
    said = quickstart(root, cgroups).stderr
    assert "No repository has libnats-dev" in said
    assert "Left out: bpf needs libbpf 1.1 or later (this is 0.3.0)" in said
    assert root.status()["left_out"] == "bpf stacks nats"
    root.check_main_job(cgroups, "schedstat", RUNNER)
    check_store_and_crash(root)
    pid = root.status()["pid"]
    root("fusermount3", "-u", "/profile")
    wait_until(lambda: not Path(f"/proc/{pid}/exe").exists(), "the daemon to end")

    (root.path / "etc/apt/sources.list.d/13.list").write_text(DEBIAN_13_SOURCES)
    root("apt-get", "update", timeout=300)
    for library in ("libbpf", "nats.c"):
        follow_the_manual(root, library)
    quickstart(root, cgroups, f"--cluster={Server(bed).start().url}")
    status = root.status()
    assert (status["left_out"], status["bpf"]) == ("none", "on")
    assert not [key for key, value in status.items() if "programs" in str(value)]
    check_stacks(root, cgroups)
    wait_until(lambda: root.status()["cluster_streams"].startswith("ready"))
