"""Real Podman containers, from an image of busybox and some workloads."""

import atexit
import fcntl
import functools
import io
import json
import tarfile
import tempfile
from pathlib import Path

from .cgroups import LAYOUT, Cgroup
from .environment import need_program, need_root, unique_name, workload
from .mounts import remove_tree
from .processes import run

IMAGE = "localhost/profilefs-test"
IMAGE_WORKLOADS = ["work", "steady_reader"]  # no more, since an emulated guest imports it slowly


def make_scratch():
    """A folder on a real disk that every user can enter."""
    folder = Path(tempfile.mkdtemp(prefix=f"{unique_name()}-", dir="/var/tmp"))
    folder.chmod(0o755)
    return folder


@functools.cache
def session_folder():
    folder = make_scratch()
    atexit.register(remove_tree, folder)
    return folder


def runtime_root(runtime):
    """A runtime's storage, shared by all beds so that the image is imported once."""
    root = session_folder() / runtime
    root.mkdir(exist_ok=True)
    return root


@functools.cache
def image_archive():
    busybox = need_program("busybox")
    programs = {"busybox": busybox, **{name: workload(name) for name in IMAGE_WORKLOADS}}
    path = session_folder() / "image.tar"
    with tarfile.open(path, "w", dereference=True) as archive:
        def add(name, kind, mode=0o755, target=""):
            entry = tarfile.TarInfo(name)
            entry.type, entry.mode, entry.linkname = kind, mode, target
            archive.addfile(entry, io.BytesIO())

        add("bin", tarfile.DIRTYPE)
        add("tmp", tarfile.DIRTYPE, 0o1777)
        for name, program in programs.items():
            archive.add(program, f"bin/{name}")
        for applet in set(run(busybox, "--list").stdout.split()) - set(programs):
            add(f"bin/{applet}", tarfile.SYMTYPE, target="busybox")
    return path


class Engine:
    """What Podman and Docker have in common. Calling it runs the client: podman("stop", "web")."""

    def __init__(self, bed, client, cgroup_parent):
        self.bed = bed
        self.client = client
        self.cgroup_parent = cgroup_parent

    def __call__(self, *arguments, **options):
        # conmon marks an out-of-memory kill with a file in the folder where it was started.
        return run(*self.client, *arguments, **{"cwd": session_folder(), **options})

    def run_arguments(self, name, command, options):
        limits = ["--ulimit", "nofile=1024:1024", "--ulimit", "nproc=1024:1024"]
        return ["run", *(["--name", name] if name else []), "--network=none", *limits,
                "--cgroup-parent", self.cgroup_parent, *options, IMAGE, *command]

    def start(self, name, *command, options=()):
        """Starts a container in the background, and returns its ID."""
        arguments = self.run_arguments(name, command or ["work", "sleep"], ["-d", *options])
        return self(*arguments).stdout.strip()

    def run(self, name, *command, options=(), **run_options):
        """Runs a container to its end, and returns a CompletedProcess."""
        return self(*self.run_arguments(name, command, options), **run_options)

    def exec(self, name, *command, options=(), **run_options):
        return self("exec", *options, name, *command, **run_options)

    def inspect(self, name):
        return json.loads(self("inspect", name).stdout)[0]

    def pid(self, name):
        return self.inspect(name)["State"]["Pid"]

    def cgroup(self, name):
        return Cgroup(self.bed, f"{self.cgroup_parent}/{self.prefix}{self.inspect(name)['Id']}")


@functools.cache
def _podman_client():
    folder = session_folder()
    # crun refuses a hybrid layout.
    runtime = need_program("crun" if LAYOUT == "v2" else "runc")
    client = [need_program("podman"), "--root", runtime_root("podman"),
              "--runroot", folder / "run", "--tmpdir", folder / "tmp", "--runtime", runtime,
              "--cgroup-manager", "cgroupfs", "--events-backend", "file"]
    # Podman's first run after a boot makes its shared locks, and fails if another is making them.
    with open(client[0]) as program:
        fcntl.flock(program, fcntl.LOCK_EX)
        run(*client, "import", "--quiet", image_archive(), IMAGE)
    return client


class Podman(Engine):
    prefix = "libpod-"

    def __init__(self, bed):
        need_root()
        super().__init__(bed, _podman_client(), bed.cgroups.child("libpod_parent").path)

    def close(self):
        self("rm", "--all", "--force", "--time", "0", check=False)
