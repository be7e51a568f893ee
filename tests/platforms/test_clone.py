"""`cmake --install`, from a clone that is gone by the time it runs."""

import os
import shutil

import pytest

from harness import run
from harness.systems import Root, clone_into

pytestmark = [pytest.mark.root, pytest.mark.timeout(900)]


def test_an_installation_from_source_runs(bed, cgroups):
    clone, stage = clone_into(bed.folder()), bed.folder()
    run("cmake", "-S", clone, "-B", clone / "build", "-DPROFILEFS_TESTS=OFF",
        "-DCMAKE_BUILD_TYPE=None")  # the quickest
    run("cmake", "--build", clone / "build", "--parallel", os.cpu_count(), timeout=800)
    run("env", f"DESTDIR={stage}", "cmake", "--install", clone / "build")
    shutil.rmtree(clone)

    root = Root(bed)
    shutil.copytree(stage / "usr/local", root.path / "usr/local", dirs_exist_ok=True)
    assert "ExecStart=/usr/local/sbin/profilefs " in root(
        "cat", "/usr/local/lib/systemd/system/profilefs.service")
    root("mkdir", "-p", "/profile")
    root("mount", "-t", "fuse.profilefs", "-o", f"cgroup-root={cgroups.path}", "profilefs",
         "/profile")
    root.check_main_job(cgroups)
