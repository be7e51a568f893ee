"""What the build says that it needs, and the headers that stand in for what is left out."""

import os
import re
import shlex

import pytest

from harness import BUILD, SOURCE, run
from harness.systems import packages_in

NEEDS = (SOURCE / "packaging/needs.cmake").read_text()


def test_each_package_that_the_build_asks_for_is_in_the_lists():
    rows = [shlex.split(row)[-2:]
            for row in re.findall(r"need_(?:library|header|archive|llvm_tool)\((.*)\)", NEEDS)]
    apt, dnf = ({row[column] for row in rows} for column in (0, 1))
    assert apt - set(packages_in("packaging/build-packages")) == {"libcmocka-dev"}
    assert dnf - set(packages_in("packaging/build-packages.dnf")) == {"libcmocka-devel", ""}
    spec = (SOURCE / "packaging/rpm/profilefs.spec").read_text()
    assert dnf - set(re.findall(r"^BuildRequires: +(\S+)", spec, re.M)) == {"libcmocka-devel", ""}
    version = re.search(r"^Version: +(\S+)", spec, re.M)[1]
    assert run(BUILD / "profilefs", "--version").stdout == f"profilefs {version}\n"


def test_one_message_names_all_that_is_missing_or_too_old(bed):
    """pkg-config is shown this machine's libraries, but for two that are gone and an old one."""
    shown, build = bed.folder(), bed.folder()
    for folder in run("pkg-config", "--variable=pc_path", "pkg-config").stdout.strip().split(":"):
        for name in os.listdir(folder) if os.path.isdir(folder) else ():
            if name not in ("fuse3.pc", "libnats.pc", "libbpf.pc") and not (shown / name).exists():
                (shown / name).symlink_to(f"{folder}/{name}")
    (shown / "libbpf.pc").write_text("Name: libbpf\nDescription: old\nVersion: 0.5.0\n")

    def configure(*options):
        result = run("cmake", "-S", SOURCE, "-B", build, "-G", "Ninja", *options, check=False,
                     env={**os.environ, "PKG_CONFIG_LIBDIR": str(shown)})
        assert result.returncode != 0 and not (build / "build.ninja").exists()
        return " ".join(result.stderr.split())

    said = configure()
    assert "core needs fuse3 3.10 or later apt-get install libfuse3-dev" in said
    assert "bpf needs libbpf 1.1 or later (this is 0.5.0) or do without" in said
    assert "nats needs libnats 3.4 or later apt-get install libnats-dev or do without" in said
    said = configure("-DPROFILEFS_PARTS=AUTO", "-DPROFILEFS_STACKS=ON")
    assert "Left out: bpf needs" in said and "Left out: nats needs" in said
    assert "stacks needs the part bpf or do without: -DPROFILEFS_STACKS=OFF" in said
    assert "take ON, AUTO or OFF, not MAYBE" in configure("-DPROFILEFS_NATS=maybe")


@pytest.mark.parametrize("part, prefixes", [
    ("bpf", "bpf_|btf_|libbpf_|ring_buffer_"), ("nats", "nats|js[A-Z_]"), ("libcgroup", "cgroup_")])
def test_the_stand_ins_cover_every_use_of_their_library(part, prefixes):
    """Only the files that call the library are compiled. tests/platforms builds and runs it all."""
    imports = run("nm", "--undefined-only", "--just-symbols", "--without-symbol-versions",
                  "--dynamic", BUILD / "profilefs").stdout
    calls = set(re.findall(f"^(?:{prefixes})\\w*", imports, re.M))
    users = [path for path in (*SOURCE.glob("fs/**/*.c"), *SOURCE.glob("probes/**/*.c"))
             if ".bpf" not in path.suffixes and calls & set(re.findall(r"\w+", path.read_text()))]
    assert calls and users
    run("gcc", "-std=gnu11", "-D_GNU_SOURCE", "-fsyntax-only", "-Werror", f"-I{SOURCE}",
        f"-I{SOURCE}/include", f"-I{BUILD}/generated", f"-I{SOURCE}/packaging/absent/{part}",
        *users)
