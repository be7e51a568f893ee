"""One Slurm node on cgroup v2, where systemd runs slurmd and makes the scope for its jobs."""

from .cgroups import LAYOUT, Cgroup
from .environment import IN_GUEST, Unavailable
from .processes import run
from .slurm import Slurm

_CGROUP_SETTINGS = """\
CgroupPlugin=cgroup/v2
ConstrainCores=yes
ConstrainRAMSpace=yes
ConstrainSwapSpace=yes
"""


class SlurmOnV2(Slurm):
    """Its cgroups are in system.slice, so it runs only in a guest."""

    def __init__(self, bed):
        if LAYOUT != "v2" or not IN_GUEST:
            raise Unavailable("Slurm on cgroup v2 needs tests/guest/run --systemd")
        run("systemctl", "start", "dbus")
        super().__init__(bed, settings="MessageTimeout=60\n")

    def _configure_cgroups(self, folder, root):
        (folder / "cgroup.conf").write_text(_CGROUP_SETTINGS)

    def _start_node(self, name, root):
        self.bed.defer(lambda: print(run("journalctl", "--unit=slurmd", "--output=cat").stdout))
        self.bed.defer(run, "systemctl", "stop", "slurmd", "*slurmstepd.scope", check=False)
        run("systemd-run", "--unit=slurmd", "--collect", "--property=Delegate=yes",
            *(f"--setenv={key}={value}" for key, value in self.env.items()),
            *self.enter, *self._slurmd(name))

    def cgroup(self, job):
        (scope,) = Cgroup(self.bed, "/system.slice").directory().glob("*slurmstepd.scope")
        return Cgroup(self.bed, f"/system.slice/{scope.name}/job_{job}")
