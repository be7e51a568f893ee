"""The Debian package, from a clone that is gone by the time it runs."""

import os
import shutil

import pytest

from harness import need_program, run, wait_until
from harness.systems import Root, clone_into

pytestmark = [pytest.mark.root, pytest.mark.timeout(900)]

BUILD_SECONDS = 800


def test_the_package_installs_runs_and_upgrades(bed, cgroups):
    clone = clone_into(bed.folder())
    package = run(clone / "packaging/build-deb", bed.folder(), timeout=BUILD_SECONDS).stdout.strip()
    shutil.rmtree(clone)
    run(need_program("lintian"), "--fail-on", "error,warning", package, timeout=300)

    root = Root(bed)
    shutil.copy(package, root.path / "run/profilefs.deb")
    root("dpkg", "--install", "/run/profilefs.deb")
    root("sh", "-c", "systemd-analyze verify --man=no profilefs.service 2>&1 | tee /run/said")
    assert (root.path / "run/said").read_text() == ""
    assert os.listdir(root.path / "usr/share/profilefs/rules")
    completion = ('. /usr/share/bash-completion/completions/profilefs; COMP_WORDS=(profilefs --w); '
                  'COMP_CWORD=1; _profilefs profilefs --w profilefs; echo "${COMPREPLY[*]}"')
    assert root("bash", "-c", completion) == "--window\n"

    (root.path / "profile").mkdir(exist_ok=True)
    (root.path / "etc/fstab").write_text(
        f"profilefs /profile profilefs window=1,cgroup-root={cgroups.path} 0 0\n")
    root("mount", "--all")
    root("mount", "--all")
    assert root.status()["left_out"] == "none"
    root.check_main_job(cgroups)

    before = root.status()
    with open(root.path / "profile/node/uptime") as held:
        root("dpkg", "--install", "/run/profilefs.deb")
        wait_until(lambda: root.status()["last_reload"].startswith("ok: upgraded"))
        assert int(held.read()) > 0
    assert root.status()["pid"] == before["pid"]
    for key in ("pid", "worker_pid"):
        assert root("readlink", f"/proc/{root.status()[key]}/exe") == "/usr/sbin/profilefs\n"

    root("umount", "/profile")
    wait_until(lambda: not os.path.exists(f"/proc/{before['pid']}/exe"), "the daemon to end")
    root("mount", "/profile")
    assert "kept" in root("ls", "/profile/exited").split()
