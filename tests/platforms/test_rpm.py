"""The RPM and the quick start's dnf, with Debian's builds of rpm and dnf."""

import shutil

import pytest

from harness import SOURCE, run, wait_until
from harness.systems import Root, clone_into, debian, packages_in

pytestmark = [pytest.mark.root, pytest.mark.timeout(1500)]

# RHEL 9's own, from redhat-rpm-config, but for its -specs files.
FLAGS = ("-O2 -flto=auto -ffat-lto-objects -fexceptions -g -grecord-gcc-switches -pipe -Wall "
         "-Werror=format-security -Wp,-D_FORTIFY_SOURCE=2 -Wp,-D_GLIBCXX_ASSERTIONS "
         "-fstack-protector-strong -fasynchronous-unwind-tables -fstack-clash-protection")


def test_the_rpm_installs_runs_upgrades_and_goes(bed, cgroups):
    clone = clone_into(bed.folder())
    package = run(clone / "packaging/build-rpm", bed.folder(), "--define", f"optflags {FLAGS}",
                  timeout=1400).stdout.strip()
    shutil.rmtree(clone)
    needs = run("rpm", "--query", "--requires", "--package", package).stdout
    assert "libbpf" in needs and "libnats" not in needs and "libcgroup" not in needs

    root = Root(bed)
    shutil.copy(package, root.path / "run/profilefs.rpm")
    rpm = ["rpm", "--dbpath", "/run/rpm", "--nodeps"]
    root(*rpm, "--install", "/run/profilefs.rpm")
    assert "ExecStart=/usr/sbin/profilefs " in root(
        "cat", "/usr/lib/systemd/system/profilefs.service")
    root("mkdir", "-p", "/profile")
    root("mount", "-t", "profilefs", "-o", f"window=1,cgroup-root={cgroups.path}", "profilefs",
         "/profile")
    before = root.status()
    assert (before["left_out"], before["stacks"]) == ("nats libcgroup", "on")
    root.check_main_job(cgroups)

    with open(root.path / "profile/node/uptime") as held:
        root(*rpm, "--reinstall", "/run/profilefs.rpm")
        wait_until(lambda: root.status()["last_reload"].startswith("ok: upgraded"))
        assert int(held.read()) > 0
    assert root.status()["pid"] == before["pid"]

    root("umount", "/profile")
    root(*rpm, "--erase", "profilefs")
    assert root("find", "/usr/sbin", "/usr/bin", "/usr/share/man", "-name", "*profilefs*") == ""


def add_repository(root, name, enabled, packages):
    """Of empty packages."""
    preamble = "Version: 1\nRelease: 1\nLicense: MIT\nSummary: empty\nBuildArch: noarch\n"
    (root.path / "run/spec").write_text(f"Name: {name}\n{preamble}%description\n" + "".join(
        f"%package -n {each}\nSummary: empty\n%description -n {each}\n%files -n {each}\n"
        for each in packages))
    root("rpmbuild", "-bb", "--define", f"_rpmdir /srv/{name}", "/run/spec")
    root("createrepo_c", f"/srv/{name}")
    (root.path / "etc/yum.repos.d").mkdir(exist_ok=True)
    (root.path / f"etc/yum.repos.d/{name}.repo").write_text(
        f"[{name}]\nname={name}\nbaseurl=file:///srv/{name}\nenabled={enabled}\ngpgcheck=0\n")


@pytest.mark.parametrize("builders", ["crb", "codeready-builder-for-rhel-9-x86_64-rpms",
                                      "rhui-codeready-builder-for-rhel-9-x86_64-rhui-rpms"])
def test_dnf_installs_from_repositories_laid_out_as_rhel_9s(bed, builders):
    root = Root(bed, debian("bookworm", "dnf", "rpm", "createrepo-c"))
    (root.path / "etc/debian_version").unlink()
    (root.path / "etc/dnf/vars").mkdir(parents=True, exist_ok=True)
    (root.path / "etc/dnf/vars/releasever").write_text("9\n")
    (root.path / "root/.rpmmacros").write_text("%_dbpath /var/lib/rpm\n")
    shutil.copytree(SOURCE / "packaging", root.path / "opt/packaging")
    install = ["/opt/packaging/install-packages", "/opt/packaging/build-packages"]

    offered = set(packages_in("packaging/build-packages.dnf")) - {"libcgroup-devel"}
    off_by_default = {"inih-devel", "libbpf-devel", "ninja-build"}
    add_repository(root, "appstream", 1, offered - off_by_default - {"uthash-devel"})
    add_repository(root, builders, 0, off_by_default)
    refused = root.run(*install, check=False, timeout=300)
    assert refused.returncode != 0 and "dnf install epel-release" in refused.stderr

    add_repository(root, "epel", 1, ["uthash-devel"])
    assert "No repository has libcgroup-devel" in root.run(*install, timeout=300).stderr
    assert set(root("rpm", "--query", "--all", "--queryformat", "%{NAME} ").split()) == offered
    assert root(*install, timeout=300) == ""
