"""The owner of everything that one test or benchmark makes.

    def test_memory(cgroups, daemon):
        cgroups.child("a").work("touch 200 ready sleep").ready()
        assert daemon.value("containers/a/memory_mb") == pytest.approx(200, abs=10)
"""

import contextlib
import functools
import os
import stat
import subprocess

from .cgroups import HIERARCHIES, Cgroup
from .containers import Podman, make_scratch
from .daemon import Daemon
from .disks import LoopDevice
from .docker import Docker
from .environment import WORK, Unavailable, need_root, unique_name
from .mounts import remove_tree
from .processes import Process
from .slurm import Slurm


class Bed:
    """A context manager. On leaving it, all is undone in reverse order, whatever fails."""

    def __init__(self):
        self.scratch = make_scratch()
        self.daemons = []
        self._roots = []
        self._undo = contextlib.ExitStack()
        self.defer(remove_tree, self.scratch)

    def __enter__(self):
        return self

    def __exit__(self, *failure):
        for root in self._roots:
            self.defer(root.thaw_all)
        self._undo.__exit__(*failure)

    def defer(self, function, *arguments, **keywords):
        self._undo.callback(function, *arguments, **keywords)

    def folder(self, owner=None):
        """A new empty folder that every user can enter."""
        folder = self.scratch / unique_name()
        folder.mkdir()
        folder.chmod(0o755)
        if owner is not None:
            os.chown(folder, owner, owner)
        return folder

    def cgroup_root(self):
        """A new top-level cgroup, as for a second node."""
        need_root()
        if not HIERARCHIES:
            raise Unavailable("no cgroup hierarchy is mounted")
        root = Cgroup(self, f"/{unique_name()}")
        self.defer(root.remove)
        self._roots.append(root)
        return root.create()

    @functools.cached_property
    def cgroups(self):
        """The cgroup root of this bed's daemons and containers."""
        return self.cgroup_root()

    def spawn(self, *command, **options):
        """Starts a Process, with its output on a pipe."""
        process = Process(*command, **{"stdout": subprocess.PIPE, **options})
        self.defer(process.end)
        return process

    def work(self, steps, **options):
        """Starts tests/workloads/work.c, as in work("threads 4 spin")."""
        return self.spawn(WORK, *steps.split(), **options)

    def daemon(self, *arguments, start=True, **options):
        """Starts a Daemon."""
        if not os.access("/dev/fuse", os.R_OK | os.W_OK):
            raise Unavailable("cannot open /dev/fuse")
        if options.get("user") and not os.stat("/dev/fuse").st_mode & stat.S_IWOTH:
            raise Unavailable("only root may open /dev/fuse here")
        daemon = Daemon(self, *arguments, **options)
        self.daemons.append(daemon)
        self.defer(daemon.stop)
        return daemon.start() if start else daemon

    def podman(self):
        podman = Podman(self)
        self.defer(podman.close)
        return podman

    def docker(self):
        """Start the daemon first if containers are to bind its mount."""
        return Docker(self)

    def slurm(self, *arguments, **options):
        return Slurm(self, *arguments, **options)

    def loop_device(self, megabytes=64):
        return LoopDevice(self, megabytes)
