"""A real Slurm cluster, in namespaces of its own, whose nodes each have a cgroup root."""

import os
import socket
import subprocess

from .cgroups import HIERARCHIES, LAYOUT, Cgroup
from .environment import CPUS, Unavailable
from .processes import run
from .unpacked import unpacked
from .waiting import wait_until

_HOST = socket.gethostname().split(".")[0]
_PACKAGES = ["slurmd", "slurmctld", "slurm-client", "slurm-wlm-basic-plugins", "munge",
             "libmunge2", "libhwloc15", "liblua5.1-0", "libnuma1"]
_ACCOUNTING_PACKAGES = ["slurmdbd", "slurm-wlm-mysql-plugin", "mariadb-server-core",
                        "mariadb-server", "mariadb-client-core", "libmariadb3", "liburing2"]
_SETTINGS = """\
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
PluginDir={plugins}
StateSaveLocation={folder}
SlurmdSpoolDir={folder}/%n/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/%n/slurmd.pid
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/cgroup
TaskPlugin=task/cgroup
JobAcctGatherType=jobacct_gather/cgroup
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1
SlurmdParameters=config_overrides
PropagateResourceLimits=NONE
DefMemPerCPU=256
PartitionName=all Nodes=ALL Default=YES State=UP
"""
_NODE_SETTINGS = "NodeName={name} NodeAddr=127.0.0.1 Port={port} CPUs={cpus} RealMemory=4096\n"
_ACCOUNTING_SETTINGS = """\
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=127.0.0.1
AccountingStoragePass={folder}/munge.socket
JobAcctGatherFrequency=1
"""
_DATABASE_SETTINGS = """\
AuthInfo=socket={folder}/munge.socket
DbdHost=localhost
SlurmUser=root
PluginDir={plugins}
PidFile={folder}/slurmdbd.pid
StorageType=accounting_storage/mysql
StorageHost=127.0.0.1
StorageUser=root
"""
_CGROUP_SETTINGS = """\
CgroupPlugin=cgroup/v1
CgroupAutomount=no
CgroupMountpoint={folder}/cgroup
ConstrainCores=yes
ConstrainRAMSpace=yes
"""


def _link_plain_names(root):
    for name in ("slurmd", "slurmctld", "slurmstepd"):
        (root / "usr/sbin" / name).symlink_to(f"{name}-wlm")


def unpacked_slurm():
    return unpacked("slurm", lambda: _PACKAGES, _link_plain_names)


class Slurm:
    """Calling it runs a client: slurm("scancel", job).

    `nodes` gives each node's cgroup root by its name. With `accounting`, sacct works.
    """

    def __init__(self, bed, nodes=None, settings="", accounting=False):
        self.bed = bed
        self.nodes = nodes or {_HOST: bed.cgroups}
        self.files = unpacked_slurm()
        self.database = accounting and unpacked("slurm-accounting", lambda: _ACCOUNTING_PACKAGES)
        self.folder = bed.folder()
        self.folder.chmod(0o1777)
        roots = [self.files, *([self.database] if accounting else [])]
        plugins = [folder for root in roots for folder in root.glob("usr/lib/*/slurm-wlm")]
        self.env = {"PATH": ":".join([*(f"{root}/usr/{folder}" for root in roots
                                        for folder in ("bin", "sbin")), os.defpath]),
                    "LD_LIBRARY_PATH": ":".join(f"{folder}:{folder.parent}" for folder in plugins),
                    "SLURM_CONF": f"{self.folder}/slurm.conf"}
        self._configure(":".join(map(str, plugins)), settings)
        self._start()

    def _configure(self, plugins, settings):
        values = {"host": _HOST, "folder": self.folder, "plugins": plugins}
        text = (_SETTINGS + (_ACCOUNTING_SETTINGS if self.database else "")).format(**values)
        text += settings + "".join(_NODE_SETTINGS.format(name=name, port=port, cpus=len(CPUS))
                                   for port, name in enumerate(self.nodes, 17001))
        (self.folder / "slurm.conf").write_text(text)
        for name, content in (("munge.key", os.urandom(128)),
                              ("slurmdbd.conf", _DATABASE_SETTINGS.format(**values).encode())):
            (self.folder / name).write_bytes(content)
            (self.folder / name).chmod(0o600)
        for name, root in self.nodes.items():
            own = self.folder / name
            (own / "spool").mkdir(parents=True)
            (own / "slurm.conf").write_text(text)
            self._configure_cgroups(own, root)

    def _configure_cgroups(self, folder, root):
        if LAYOUT == "v2":
            raise Unavailable("this Slurm bed needs cgroup v1")
        (folder / "cgroup.conf").write_text(_CGROUP_SETTINGS.format(folder=folder))
        (folder / "cgroup").mkdir()
        for controller in HIERARCHIES:
            (folder / "cgroup" / controller).symlink_to(root.directory(controller))

    def _start(self):
        # With no address but 127.0.0.1, getaddrinfo would find no IPv4.
        self._head = self.bed.cgroup_root()
        holder = self._head.spawn(
            "unshare", "--net", "sh", "-ec",
            "ip link set lo up; ip address add 127.0.0.2/8 dev lo; echo ready; exec sleep infinity")
        self.enter = ["nsenter", "--net", "--target", holder.ready().pid]
        self._serve(self._head, "munged", "--foreground", "--force",
                    f"--socket={self.folder}/munge.socket",
                    *(f"--{name}-file={self.folder}/munge.{name}"
                      for name in ("key", "pid", "seed")))
        wait_until((self.folder / "munge.socket").exists, "munged to listen")
        if self.database:
            self._start_accounting()
        self._serve(self._head, "slurmctld", "-D", "-i")
        wait_until(lambda: self("scontrol", "ping"), "slurmctld to answer", interval=0.1)
        for name, root in self.nodes.items():
            self._start_node(name, root)
        wait_until(lambda: self("sinfo", "--noheader", "--format=%t").stdout == "idle\n",
                   "the Slurm nodes to be idle", timeout=40, interval=0.1)

    def _slurmd(self, name):
        return ["env", f"SLURM_CONF={self.folder}/{name}/slurm.conf", "slurmd", "-D", "-N", name,
                "-d", self.files / "usr/sbin/slurmstepd"]

    def _start_node(self, name, root):
        self.bed.defer(root.kill)
        # The cgroup namespace makes /proc/PID/cgroup agree with the links that Slurm is given.
        self._serve(root, "unshare", "--cgroup", *self._slurmd(name))

    def _start_accounting(self):
        data, server = self.folder / "database", self.folder / "database.socket"
        options = ["--no-defaults", f"--basedir={self.database}/usr", f"--datadir={data}",
                   "--user=root"]
        self("mariadb-install-db", *options, "--force", "--skip-test-db", timeout=120)
        self._serve(self._head, "mariadbd", *options, f"--socket={server}", "--skip-grant-tables",
                    "--bind-address=127.0.0.1", f"--pid-file={data}/pid")
        wait_until(server.exists, "MariaDB to listen", timeout=40)
        self._serve(self._head, "slurmdbd", "-D")
        wait_until(lambda: self("sacctmgr", "list", "cluster"), "slurmdbd to answer", timeout=40,
                   interval=0.2)

    def _serve(self, cgroup, *command):
        """Its log goes to this process's output, which pytest shows on failure."""
        cgroup.spawn(*self.enter, *command, env=self.env, stdout=None, stderr=subprocess.STDOUT)

    def __call__(self, *command, **options):
        return run(*self.enter, *command, env=self.env, cwd=self.folder, **options)

    def queue(self, script, options=(), user=0):
        """Submits a batch job, and returns its ID."""
        return self("setpriv", f"--reuid={user}", f"--regid={user}", "--clear-groups", "sbatch",
                    "--parsable", *options, "--wrap", script).stdout.strip()

    def submit(self, script, options=(), user=0):
        """The same, once the script is running."""
        job = self.queue(f'touch "started-$SLURM_JOB_ID"; {script}', options, user)
        wait_until((self.folder / f"started-{job}").exists, f"job {job} to start", timeout=40)
        return job

    def wait_idle(self, timeout=60):
        wait_until(lambda: not self("squeue", "--noheader").stdout, "every job to end",
                   timeout=timeout, interval=0.1)

    def cgroup(self, job):
        """On the first node, for a job of root's."""
        name, root = next(iter(self.nodes.items()))
        return Cgroup(self.bed, f"{root.path}/slurm_{name}/uid_0/job_{job}")
