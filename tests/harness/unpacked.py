"""Debian packages that are unpacked, not installed, so that they start no service and change no
boot menu. They are kept between runs: delete the cache to get newer versions."""

import fcntl
import os
import re
import shutil
from pathlib import Path

from . import watchdog
from .environment import Unavailable, need_program, need_root
from .processes import run

CACHE = Path(os.environ.get("PROFILEFS_CACHE", "/var/cache/profilefs-tests"))


def dependency_of(metapackage, options=()):
    listed = run(need_program("apt-cache"), *options, "depends", metapackage, check=False).stdout
    found = re.search(r"Depends: (\S+)", listed)
    if not found:
        raise Unavailable(f"apt does not know {metapackage}")
    return found[1]


def made_once(name, make):
    """A folder in the cache that make(folder) has filled."""
    folder, partial = CACHE / name, CACHE / f"{name}.partial"
    CACHE.mkdir(parents=True, exist_ok=True)
    with watchdog.paused(), open(CACHE / f"{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir()
            make(partial)
            partial.rename(folder)
    return folder


def _unpack(folder, packages, options=()):
    run(need_program("apt-get"), *options, "-o", "Acquire::Retries=3", "download", *packages,
        cwd=folder, timeout=600)
    for archive in list(folder.glob("*.deb")):
        run("dpkg-deb", "--extract", archive, folder, timeout=300)
        archive.unlink()


def unpacked(name, packages, finish=lambda root: None):
    """The folder that holds the files of packages(). finish(root) runs once, after unpacking."""
    def unpack(folder):
        _unpack(folder, packages())
        finish(folder)

    need_root()
    return made_once(name, unpack)


def unpacked_machine_runtimes():
    return unpacked("machines", lambda: ["systemd-container", "lxc", "liblxc1", "liblxc-common"])


def unpacked_from(release, name, metapackage, finish):
    """What a metapackage of another Debian release depends on, by apt lists of its own."""
    def unpack(folder):
        apt = folder / "apt"
        (apt / "lists/partial").mkdir(parents=True)
        (apt / "sources.list").write_text(
            "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] "
            f"http://deb.debian.org/debian {release} main\n")
        options = [f"-oDir::Etc::sourcelist={apt}/sources.list", "-oDir::Etc::sourceparts=-",
                   f"-oDir::State::lists={apt}/lists", f"-oDir::Cache={apt}"]
        run(need_program("apt-get"), *options, "update", timeout=600, check=False)
        _unpack(folder, [dependency_of(metapackage, options)], options)
        shutil.rmtree(apt)
        finish(folder)

    need_root()
    return made_once(name, unpack)
