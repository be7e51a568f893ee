"""Other systems than this machine's: Debian's releases and architectures, and throwaway roots."""

import hashlib
import os
import shutil
import sys
from pathlib import Path

from .environment import SOURCE, Unavailable, need_program, need_root
from .formats import parse_keyed, parse_value
from .processes import run
from .unpacked import made_once
from .waiting import wait_until

INSTALL_SECONDS = 1400

# A system's files under a throwaway layer, with no source tree.
MAKE_ROOT = """
set -e
mount -t tmpfs none "$1" && cd "$1" && mkdir upper work root
mount -t overlay none -o lowerdir="$3",upperdir=upper,workdir=work root
for folder in dev proc sys; do mount --rbind /$folder root/$folder; done
mount -t tmpfs none root/run
mkdir -p "root$2" && mount -t tmpfs none "root$2"
echo ready
exec chroot root /bin/sleep infinity
"""


class Root:
    """A system of the test's own, in a mount namespace. Calling it runs a command there."""

    def __init__(self, bed, system="/"):
        holder = bed.spawn("unshare", "--mount", "--propagation", "private", "sh", "-c", MAKE_ROOT,
                           "sh", bed.folder(), SOURCE, system).ready()
        wait_until(lambda: Path(f"/proc/{holder.pid}/comm").read_text() == "sleep\n")
        self.enter = ["nsenter", "--target", holder.pid, "--mount", "--root", "--wd", "env", "-i",
                      "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"]
        self.path = Path(f"/proc/{holder.pid}/root")
        bed.defer(self, "umount", "--lazy", "/profile", check=False)

    def run(self, *command, **options):
        return run(*self.enter, *command, **options)

    def __call__(self, *command, **options):
        return self.run(*command, **options).stdout

    def status(self):
        return parse_keyed(self("cat", "/profile/status"))

    def check_main_job(self, cgroups, source="bpf", runner="profilefs-run"):
        """Of a daemon at /profile that watches `cgroups`."""
        cgroups.child("web").work("touch 50 ready tick 0.01").ready()
        web = "/profile/containers/web"
        assert 45 <= parse_value(self("cat", f"{web}/memory_mb")) <= 55
        wait_until(lambda: parse_value(self("cat", f"{web}/latency")) > 0)
        assert parse_keyed(self("cat", f"{web}/latency_stat"))["source"] == source
        assert "Diagnosis" in self("cat", f"{web}/summary")
        self(runner, "--name", "kept", "true", cgroup=cgroups.child("shell"))
        assert "kept" in self("ls", "/profile/exited").split()


def clone_into(parent):
    """The last commit, by way of a git URL."""
    if not (SOURCE / ".git").exists():
        raise Unavailable("the source tree is not a git repository")
    folder = parent / "profilefs"
    # Root may be testing another user's checkout, which git allows only through a settings file.
    settings = parent / "gitconfig"
    settings.write_text("[safe]\ndirectory = *\n")
    run(need_program("git"), "clone", "--quiet", "--depth=1", f"file://{SOURCE}", folder,
        env={**os.environ, "GIT_CONFIG_GLOBAL": str(settings)}, timeout=300)
    return folder


def packages_in(*lists):
    return [line for name in lists for line in (SOURCE / name).read_text().splitlines()
            if line and not line.startswith("#")]


def _bootstrapped(name, release, options, finish):
    def make(folder):
        run(need_program("mmdebstrap"), "--quiet", "--dpkgopt=force-unsafe-io", *options, release,
            folder, "http://deb.debian.org/debian", timeout=INSTALL_SECONDS)
        finish(folder)

    need_root()
    digest = hashlib.sha256(repr(options).encode()).hexdigest()[:12]
    return made_once(f"{name}-{digest}", make)


def debian(release, *packages):
    """Nothing but apt and these."""
    options = ["--variant=apt", *(f"--include={name}" for name in packages)]
    return _bootstrapped(release, release, options, lambda root: None)


def arm64_debian():
    """Debian 12 and its kernel, to build against and to boot. Its packages are only unpacked."""
    def finish(root):
        # What the packages' scripts would have done.
        for name in ("passwd", "group"):
            shutil.copy(root / f"usr/share/base-passwd/{name}.master", root / "etc" / name)
        (root / "etc/hosts").write_text("127.0.0.1 localhost guest\n")
        (root / "usr/bin/awk").symlink_to("mawk")
        (root / "etc/mtab").symlink_to("../proc/self/mounts")
        (root / "usr/bin/fusermount3").chmod(0o4755)
        (modules,) = (root / "lib/modules").iterdir()
        run(need_program("depmod"), "--basedir", root, modules.name, timeout=300)
        run(sys.executable, "-m", "compileall", "-q", "-s", root, "-p", "/",
            *root.glob("usr/lib/python3*"), timeout=600, check=False)
        # The cross linker would follow these to this machine's libraries.
        for link in (root / "usr/lib/aarch64-linux-gnu").glob("*.so"):
            if link.is_symlink() and link.readlink().is_absolute():
                target = os.path.relpath(f"{root}{link.readlink()}", link.parent)
                link.unlink()
                link.symlink_to(target)

    libraries = [name for name in packages_in("packaging/build-packages") if name.endswith("-dev")]
    packages = sorted({*libraries, *packages_in("tests/guest/arm64-packages")})
    merge_usr = 'cd "$1" && for d in bin sbin lib; do mkdir -p usr/$d && ln -s usr/$d $d; done'
    return _bootstrapped("arm64", "bookworm", [
        "--variant=extract", "--architectures=arm64", f"--setup-hook={merge_usr}",
        f"--include={','.join(packages)}"], finish)
