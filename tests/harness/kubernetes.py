"""A real one-node Kubernetes cluster, in mount, network, UTS and cgroup namespaces of its own.

It has its own /run and /var, its cgroups lie below the bed's, and it cannot write the kernel's
settings. It shares the machine's process IDs, which tracing needs.
"""

import io
import json
import os
import re
import shutil
import subprocess
import tarfile
from pathlib import Path

from . import watchdog
from .cgroups import LAYOUT, Cgroup
from .containerd import COMMON_CONFIG, unpacked_containerd, write_image
from .containers import image_archive
from .daemon import READ_SECONDS
from .environment import SOURCE, Unavailable, need_program
from .formats import ParsedReads
from .mounts import mounts
from .processes import run
from .unpacked import CACHE, made_once, unpacked
from .waiting import wait_until

NODE = "node1"
MOUNT = "/run/profilefs/profile"
_SERVER, _TOKEN = "https://127.0.0.1:6443", "test"
_PLUGINS = "/usr/lib/cni"

# The kubelet writes these unless they have these values, so it is shown files that do.
_KERNEL_SETTINGS = {"vm/overcommit_memory": 1, "vm/panic_on_oom": 0, "kernel/panic": 10,
                    "kernel/panic_on_oops": 1, "kernel/keys/root_maxkeys": 1000000,
                    "kernel/keys/root_maxbytes": 25000000}
_CONTAINERD = COMMON_CONFIG + f"""\
cni = {{ conf_dir = "/var/bed/cni", bin_dir = "{_PLUGINS}" }}
"""
_NETWORK = {"cniVersion": "0.4.0", "name": "pods", "plugins": [{"type": "ptp", "ipam": {
    "type": "host-local", "subnet": "10.244.0.0/24", "routes": [{"dst": "10.244.0.0/16"}]}}]}
_CLIENT = {"apiVersion": "v1", "kind": "Config", "current-context": "it",
           "clusters": [{"name": "it",
                         "cluster": {"server": _SERVER, "insecure-skip-tls-verify": True}}],
           "users": [{"name": "it", "user": {"token": _TOKEN}}],
           "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}]}
_KUBELET = {"apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration",
            "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
            "authorization": {"mode": "AlwaysAllow"}, "cgroupDriver": "cgroupfs",
            "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
            "failCgroupV1": False, "failSwapOn": False, "makeIPTablesUtilChains": False,
            "oomScoreAdj": 0, "protectKernelDefaults": True, "resolvConf": "",
            "evictionHard": {"memory.available": "1Mi"}, "imageGCHighThresholdPercent": 100,
            "localStorageCapacityIsolation": False, "volumePluginDir": "/var/bed/plugins"}


def _install(folder):
    run(need_program("micromamba"), "create", "--yes", "--prefix", folder / "env",
        "--override-channels", "--channel", "conda-forge",
        *(f"kubernetes-{part}=1.34" for part in ("server", "node", "client")), timeout=900)


def _programs():
    """The folders that have them. Debian has no API server or kubelet."""
    own = [] if shutil.which("kubelet") else [made_once("kubernetes", _install) / "env/bin"]
    return [*own, unpacked("etcd", lambda: ["etcd-server"]) / "usr/bin",
            unpacked_containerd() / "usr/bin"]


def _cgroup_mounts():
    """Mounted anew in a cgroup namespace, each hierarchy starts at the bed's cgroup."""
    lines = ["umount --recursive --lazy /sys/fs/cgroup"]
    if LAYOUT != "v2":
        lines.append("mount -t tmpfs -o mode=755 cgroups /sys/fs/cgroup")
    for mount in mounts():
        if mount.type in ("cgroup", "cgroup2") and mount.point.startswith("/sys/fs/cgroup"):
            options = [word for word in mount.super_options if "release_agent" not in word]
            lines.append(f"mount --mkdir -t {mount.type} -o {','.join(options)} cgroup "
                         f"{mount.point}")
    return "\n".join(lines)


def _set_up_node(var):
    settings = "\n".join(f"echo {value} >/run/{Path(name).name}; "
                         f"mount --bind /run/{Path(name).name} /proc/sys/{name}"
                         for name, value in _KERNEL_SETTINGS.items())
    return f"""
        findmnt -rno TARGET | grep -E '^/(run|var/tmp)/' | xargs -r umount -lcq || true
        mount -t tmpfs -o mode=755 run /run
        for part in fs kernel vm; do mount --bind -o ro /proc/sys/$part /proc/sys/$part; done
        {settings}
        {_cgroup_mounts()}
        mount --bind --mkdir {CACHE} /run/programs
        mount --bind {var} /var
        mount --make-rshared /
        hostname {NODE}; ip link set lo up; ip address add 10.0.0.1/32 dev lo
        echo ready; exec sleep infinity"""


def _layer(program):
    """What packaging/Containerfile installs, less the rest of Debian, which cannot be pulled."""
    layer = io.BytesIO(image_archive().read_bytes())
    with tarfile.open(fileobj=layer, mode="a", dereference=True) as archive:
        archive.add(program, "usr/sbin/profilefs")
        for library in re.findall(r"(/\S+) \(0x", run("ldd", program).stdout):
            archive.add(library)
    return layer.getvalue()


class Kubernetes(ParsedReads):
    """Calling it runs kubectl. The methods that read are as Daemon's, on the node's mount."""

    def __init__(self, bed):
        need_program("runc")
        if not Path(_PLUGINS, "ptp").exists():
            raise Unavailable("containernetworking-plugins is not installed")
        self.bed = bed
        folders = [str(folder).replace(str(CACHE), "/run/programs") for folder in _programs()]
        self.env = {"PATH": ":".join([*folders, os.environ["PATH"], "/usr/sbin:/sbin"]),
                    "KUBECONFIG": "/var/bed/client.json", "HOME": "/var/bed"}
        self.var = bed.folder()
        self.var.chmod(0o700)
        self._configure()
        self._system = bed.cgroups.child("system")
        holder = bed.cgroups.spawn("unshare", "--mount", "--net", "--uts", "--cgroup", "sh", "-ec",
                                   _set_up_node(self.var), env=self.env).ready()
        self._system.add(holder.pid)
        self.root = Path(f"/proc/{holder.pid}/root")
        self.mount = self.root / MOUNT.lstrip("/")
        self._enter = ["nsenter", "--mount", "--net", "--uts", "--cgroup", "--target", holder.pid]
        watchdog.aborts.add(bed.cgroups.kill)
        bed.defer(watchdog.aborts.discard, bed.cgroups.kill)
        bed.defer(bed.cgroups.kill)
        self._start()

    def _configure(self):
        folder = self.var / "bed"
        for name in ("bed/cni", "lib", "log", "tmp"):
            (self.var / name).mkdir(parents=True)
        (self.var / "run").symlink_to("/run")
        (folder / "containerd.toml").write_text(_CONTAINERD)
        (folder / "tokens").write_text(f"{_TOKEN},admin,admin,system:masters\n")
        for name, content in [("cni/pods.conflist", _NETWORK), ("client.json", _CLIENT),
                              ("kubelet.json", _KUBELET)]:
            (folder / name).write_text(json.dumps(content))
        run(need_program("openssl"), "ecparam", "-name", "prime256v1", "-genkey", "-noout",
            "-out", folder / "key")

    def _serve(self, program, *arguments):
        with open(self.var / f"log/{program}.log", "w") as log:
            self._system.spawn(*self._enter, program, *arguments, env=self.env, stdout=log,
                               stderr=subprocess.STDOUT)

    def _start(self):
        self._serve("containerd", "--config", "/var/bed/containerd.toml")
        self._serve("etcd", "--data-dir", "/run/etcd")
        self._serve("kube-apiserver", "--etcd-servers=http://127.0.0.1:2379",
                    "--advertise-address=10.0.0.1", "--cert-dir=/var/bed/certificates",
                    "--token-auth-file=/var/bed/tokens", "--authorization-mode=RBAC",
                    "--service-account-key-file=/var/bed/key", "--service-account-issuer=test",
                    "--service-account-signing-key-file=/var/bed/key", "--allow-privileged",
                    "--service-cluster-ip-range=10.96.0.0/24",
                    "--kubelet-preferred-address-types=InternalIP")
        wait_until((self.root / "run/containerd/containerd.sock").exists, "containerd", timeout=60)
        write_image(self.var / "bed/image.tar")
        self._import()
        wait_until(lambda: self._fetch("/readyz") == "ok", "the API server", timeout=180,
                   interval=0.5)
        client = "--kubeconfig=/var/bed/client.json"
        self._serve("kubelet", client, "--config=/var/bed/kubelet.json", "--node-ip=10.0.0.1")
        self._serve("kube-scheduler", client, "--leader-elect=false", "--secure-port=0")
        self._serve("kube-controller-manager", client, "--leader-elect=false", "--secure-port=0",
                    "--controllers=daemonset,garbagecollector,nodelifecycle,serviceaccount")
        wait_until(lambda: not self.get(f"nodes/{NODE}")["spec"].get("taints"), "the node",
                   timeout=120, interval=0.5)

    def on_node(self, *command, **options):
        return run(*self._enter, *command, env=self.env, **options)

    def __call__(self, *arguments, **options):
        return self.on_node("kubectl", *arguments, **options).stdout

    def _fetch(self, path):
        """It costs a tenth of what kubectl does."""
        return self.on_node("curl", "--silent", "--fail", "--insecure", "--noproxy", "*",
                            "--oauth2-bearer", _TOKEN, _SERVER + path).stdout

    def get(self, path, group="api"):
        return json.loads(self._fetch(f"/{group}/v1/{path}"))

    def _import(self):
        self.on_node("ctr", "--namespace", "k8s.io", "images", "import", "--snapshotter", "native",
                     "/var/bed/image.tar", timeout=180)

    def add_image(self, tag, program):
        recipe = (SOURCE / "packaging/Containerfile").read_text()
        settings = {key.title(): json.loads(value)
                    for key, value in re.findall(r"^(ENTRYPOINT|CMD) (.*)", recipe, re.M)}
        write_image(self.var / "bed/image.tar", tag, _layer(program), settings)
        self._import()

    def apply(self, manifest):
        self("apply", "-f", "-", input=manifest if isinstance(manifest, str) else
             json.dumps(manifest))

    def add_namespace(self, name):
        self("create", "namespace", name)
        wait_until(lambda: self.get(f"namespaces/{name}/serviceaccounts/default"), interval=0.2)

    def container_status(self, namespace, pod):
        return self.get(f"namespaces/{namespace}/pods/{pod}")["status"]["containerStatuses"][0]

    def cgroup(self, name):
        path = self.keyed(f"containers/{name}/info")["cgroup"]
        return Cgroup(self.bed, self.bed.cgroups.path + path)

    def is_mounted(self):
        return f" {MOUNT} " in (self.root.parent / "mountinfo").read_text()

    def logs(self):
        """The end of each program's and container's."""
        return "".join(f"--- {path.relative_to(self.var)}\n{path.read_text()[-1500:]}\n"
                       for pattern in ("*.log", "pods/*/*/*.log")
                       for path in sorted((self.var / "log").glob(pattern)))

    def read(self, path):
        with watchdog.limit(3 * READ_SECONDS, f"reading {path}"):
            return (self.mount / path).read_text()

    def list(self, path):
        with watchdog.limit(3 * READ_SECONDS, f"listing {path}"):
            return sorted(os.listdir(self.mount / path))
