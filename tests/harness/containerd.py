"""A real containerd, in mount and network namespaces of its own, with ctr and the CRI."""

import hashlib
import io
import json
import os
import subprocess
import tarfile

from .containers import IMAGE, image_archive
from .environment import need_program
from .processes import run
from .unpacked import unpacked
from .waiting import wait_until

TAGGED = f"{IMAGE}:latest"
COMMON_CONFIG = f"""version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{TAGGED}"
restrict_oom_score_adj = true
disable_apparmor = true
containerd.snapshotter = "native"
"""
CONFIG = COMMON_CONFIG + 'cni.conf_dir = "/run/cni"\n'


def write_image(path, tag=TAGGED, layer=None, settings=None):
    """An archive for `ctr images import`. `layer` is a tar file's bytes."""
    layer = layer or image_archive().read_bytes()
    machine = os.uname().machine
    config = {"architecture": {"x86_64": "amd64", "aarch64": "arm64"}.get(machine, machine),
              "os": "linux", "config": settings or {"Cmd": ["/bin/work", "sleep"]},
              "rootfs": {"type": "layers",
                         "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]}}
    manifest = [{"Config": "config.json", "RepoTags": [tag], "Layers": ["layer.tar"]}]
    with tarfile.open(path, "w") as archive:
        for name, content in [("layer.tar", layer), ("config.json", json.dumps(config).encode()),
                              ("manifest.json", json.dumps(manifest).encode())]:
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))


def unpacked_containerd():
    return unpacked("docker", lambda: ["docker.io", "containerd", "tini"])


def _varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _message(fields):
    """Protobuf, from a dict by field number. A list is a repeated field."""
    encoded = b""
    for number, values in fields.items():
        for value in values if isinstance(values, list) else [values]:
            if isinstance(value, int):
                encoded += _varint(number << 3) + _varint(value)
                continue
            body = _message(value) if isinstance(value, dict) else value.encode()
            encoded += _varint(number << 3 | 2) + _varint(len(body)) + body
    return encoded


def _map(pairs):
    return [{1: key, 2: value} for key, value in pairs.items()]


class Containerd:
    """It runs in `cgroups`, which decide where relative paths lead. Calling it runs ctr."""

    def __init__(self, bed, *cgroups):
        self.files = unpacked_containerd()
        need_program("runc")
        self.folder = folder = bed.folder()
        self.root, self.state, self.socket = folder / "root", folder / "state", folder / "socket"
        self._imported, self._pods = set(), {}
        (folder / "config.toml").write_text(CONFIG)
        write_image(folder / "image.tar")
        with open(folder / "log", "w") as log:
            self.engine = bed.spawn(
                "unshare", "--mount", "--net", "sh", "-ec",
                'mount -t tmpfs run /run; ip link set lo up; read go; exec "$@"', "sh",
                "containerd", "--config", folder / "config.toml", "--address", self.socket,
                "--root", self.root, "--state", self.state,
                env={"PATH": f"{self.files}/usr/bin:{os.defpath}:/usr/sbin:/sbin"},
                stdin=subprocess.PIPE, stdout=log, stderr=subprocess.STDOUT)
        for cgroup in cgroups:
            cgroup.add(self.engine.pid)
        print("go", file=self.engine.stdin, flush=True)

        def answers():
            if self.engine.poll() is not None:
                raise RuntimeError(f"containerd ended: {(folder / 'log').read_text()[-2000:]}")
            return self.socket.exists() and self("version")

        wait_until(answers, "containerd to answer", timeout=60, interval=0.1)

    def __call__(self, *arguments, namespace="default", **options):
        return run("nsenter", "--target", self.engine.pid, "--mount", self.files / "usr/bin/ctr",
                   "--address", self.socket, "--namespace", namespace, *arguments, **options)

    def _import(self, namespace):
        if namespace not in self._imported:
            self("images", "import", "--snapshotter", "native", self.folder / "image.tar",
                 namespace=namespace)
        self._imported.add(namespace)

    def start(self, identifier, cgroup_path, labels, namespace="default"):
        self._import(namespace)
        options = [f"--label={key}={value}" for key, value in labels.items()]
        self("run", "--detach", "--null-io", "--snapshotter", "native", "--cgroup", cgroup_path,
             *options, TAGGED, identifier, namespace=namespace)

    def _call(self, method, fields):
        """One call of the CRI's. Gives the first field of the answer, if that is an ID."""
        body = _message(fields)
        result = run(need_program("curl"), "--silent", "--http2-prior-knowledge", "--noproxy", "*",
                     "--unix-socket", self.socket, "--dump-header", "/dev/stderr",
                     "--header", "content-type: application/grpc", "--data-binary", "@-",
                     f"http://localhost/runtime.v1.{method}",
                     input=b"\0" + len(body).to_bytes(4, "big") + body, text=False)
        assert b"grpc-status: 0" in result.stderr, result.stderr
        return result.stdout[7:]

    def start_pod(self, name, cgroup_parent, labels=None, annotations=None):
        """A pod on the engine's network, in the Kubernetes namespace "shop". Gives its ID."""
        self._import("k8s.io")
        wait_until(lambda: self._call("ImageService/ImageStatus", {1: {1: TAGGED}}), "the image")
        node_network = {1: {1: 2}}
        config = {1: {1: name, 2: name, 3: "shop"}, 6: _map(labels or {}),
                  7: _map(annotations or {}), 8: {1: cgroup_parent, 2: node_network}}
        pod = self._call("RuntimeService/RunPodSandbox", {1: config}).decode()
        self._pods[pod] = config
        return pod

    def start_in_pod(self, pod, name, steps="sleep"):
        config = {1: {1: name}, 2: {1: TAGGED}, 3: ["/bin/work", *steps.split()],
                  15: {2: {3: {1: 2, 2: 1}}}}
        request = {1: pod, 2: config, 3: self._pods[pod]}
        identifier = self._call("RuntimeService/CreateContainer", request).decode()
        self._call("RuntimeService/StartContainer", {1: identifier})
        return identifier

    def stop_in_pod(self, identifier):
        self._call("RuntimeService/StopContainer", {1: identifier})

    def pid(self, identifier, namespace="k8s.io"):
        bundle = self.state / "io.containerd.runtime.v2.task" / namespace / identifier
        return int((bundle / "init.pid").read_text())
