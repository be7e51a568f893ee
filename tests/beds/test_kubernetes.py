"""packaging/daemonset.yaml in a real cluster. The tests share it, and the last takes it apart."""

import errno
import os
import re
import signal

import pytest

from harness import BUILD, SOURCE, Cgroup, parse_keyed, wait_until
from harness.containerd import TAGGED
from harness.daemon import another_build
from harness.kubernetes import MOUNT, NODE, Kubernetes
from harness.readers import PAUSE_US, judge_readers
from mounted.outputs import advice_of, limits_of, samples

pytestmark = [pytest.mark.root, pytest.mark.timeout(600)]

# As shipped, with the one line that a user is told to enable.
MANIFEST = (SOURCE / "packaging/daemonset.yaml").read_text().replace("# - --trust", "- --trust")
SYSTEM = "--namespace=kube-system"
POD_TO_PASTE_INTO = f"""\
apiVersion: v1
kind: Pod
metadata: {{name: sized, namespace: shop}}
spec:
  automountServiceAccountToken: false
  containers:
  - name: app
    image: {TAGGED}
    imagePullPolicy: Never
    command: [work, touch, "40", sleep]
"""


def eventually(condition, what=""):
    return wait_until(condition, what, timeout=120, interval=0.5)


def is_settled(cluster):
    """Each DaemonSet has just one pod, which is ready and of its latest version."""
    sets = cluster.get("namespaces/kube-system/daemonsets", "apis/apps")["items"]
    return len(cluster.get("namespaces/kube-system/pods")["items"]) == 2 and all(
        (each["status"]["observedGeneration"], each["status"]["updatedNumberScheduled"],
         each["status"]["numberReady"]) == (each["metadata"]["generation"], 1, 1) for each in sets)


def wait_kept(cluster):
    eventually(lambda: cluster.keyed("status")["keeper"] == "on", "the keeper")


@pytest.fixture(scope="module")
def running(module_bed):
    cluster = Kubernetes(module_bed)
    cluster.add_image("docker.io/library/profilefs:latest", BUILD / "profilefs")
    cluster.apply(MANIFEST)
    for namespace in "shop", "monitoring":
        cluster.add_namespace(namespace)
    return cluster


@pytest.fixture
def cluster(running):
    try:
        wait_kept(running)
        yield running
        running("delete", "pods", "--all", "--namespace=shop", "--now", timeout=120)
    finally:
        print(running("get", "pods", "--all-namespaces"), running.logs())


def start_pod(cluster, name, *command, namespace="shop", container="app", source="/self",
              metadata=None, **fields):
    """With the volume that profilefs-kubernetes(7) gives, and no privileges."""
    cluster.apply({
        "apiVersion": "v1", "kind": "Pod",
        "metadata": {"name": name, "namespace": namespace, **(metadata or {})},
        "spec": {
            "automountServiceAccountToken": False, "terminationGracePeriodSeconds": 0,
            "containers": [{
                "name": container, "image": TAGGED, "imagePullPolicy": "Never",
                "command": [str(word) for word in command],
                "securityContext": {"runAsUser": 1234, "capabilities": {"drop": ["ALL"]}},
                "volumeMounts": [{"name": "profile", "mountPath": "/profile", "readOnly": True}],
                **fields}],
            "volumes": [{"name": "profile",
                         "hostPath": {"path": MOUNT + source, "type": "Directory"}}]}})
    full_name = f"{namespace}_{name}_{container}"
    eventually(lambda: cluster.keyed(f"containers/{full_name}/info")["state"] == "running",
               f"{full_name} to run")
    eventually(lambda: "running" in cluster.container_status(namespace, name)["state"])
    return full_name


def inside(cluster, pod, *command, namespace="shop"):
    return cluster("exec", "--namespace", namespace, pod, "--", *command)


def metrics(text, container):
    return [sample for sample in samples(text) if sample[1].get("container") == container]


def findings(cluster, name):
    return {row["rule"] for row in cluster.table(f"containers/{name}/diagnosis")}


def test_the_daemon_traces_from_its_pod(cluster):
    assert cluster.keyed("node/info")["name"] == NODE
    assert cluster.keyed("node/latency_stat")["source"] == "bpf"
    eventually(lambda: is_settled(cluster))


def test_a_limited_pod_is_named_and_found_throttled(cluster):
    name = start_pod(cluster, "web-0", "work", "touch", 40, "spin",
                     metadata={"labels": {"profilefs.job": "sale"}},
                     resources={"limits": {"cpu": "50m", "memory": "100Mi"}})
    info = cluster.keyed(f"containers/{name}/info")
    assert (info["runtime"], info["job"]) == ("kubernetes", "label-sale")
    assert cluster.container_status("shop", "web-0")["containerID"] == f"containerd://{info['id']}"
    assert "shop_web-0_POD" in cluster.list("containers")

    eventually(lambda: 40 <= cluster.value(f"containers/{name}/memory_mb") < 50)
    eventually(lambda: "cpu_throttled" in findings(cluster, name))
    print(cluster.read(f"containers/{name}/summary"))
    # The kubelet gives the pod the same quota, and either may be the one that runs out.
    own = cluster.cgroup(name)
    groups = own, Cgroup(own.bed, os.path.dirname(own.path))
    eventually(lambda: cluster.value(f"containers/{name}/uptime") > 8000)
    # The pod's count has its sandbox's start too. The spinner is held for 95% of its time.
    low = max(own.throttled_us(), 0.8 * cluster.value(f"containers/{name}/uptime") * 1000)
    text = cluster.read("metrics.prom")
    high = sum(group.throttled_us() for group in groups)
    found = metrics(text, name)
    assert {(labels["namespace"], labels["pod"]) for _, labels, _ in found} == {("shop", "web-0")}
    values = {metric: value for metric, _, value in found}
    assert values["profilefs_cpu_limit_cpus"] == 0.05
    assert values["profilefs_memory_limit_bytes"] == 100 << 20
    assert 0 < low <= round(values["profilefs_cpu_throttled_seconds_total"] * 1e6) <= high
    assert parse_keyed(inside(cluster, "web-0", "cat", "/profile/info"))["name"] == name


def test_an_oom_kill_and_the_restarts_agree_with_the_kubelet(cluster):
    name = start_pod(cluster, "hog", "sh", "-c",
                     "until [ -e /tmp/eat ]; do sleep 0.2; done; exec work touch 300",
                     resources={"limits": {"memory": "50Mi"}})
    for count in 1, 2:
        inside(cluster, "hog", "sh", "-c", "(sleep 1; touch /tmp/eat) >/dev/null 2>&1 &")

        def restarted():
            status = cluster.container_status("shop", "hog")
            return status["restartCount"] == count and "running" in status["state"] and status

        status = eventually(restarted)
        assert status["lastState"]["terminated"]["reason"] == "OOMKilled"
        eventually(lambda: cluster.keyed(f"containers/{name}/info")["id"] in status["containerID"])
        assert cluster.value(f"containers/{name}/restarts") == count
        assert cluster.keyed(f"exited/{name}/info")["reason"] == "oom"
        victims = [row for row in cluster.table(f"containers/{name}/oom_history")
                   if row["command"] == "work"]
        assert [row["limit_mb"] for row in victims] == [50] * count
    assert "oom_killed" in findings(cluster, name)

    kills = len(cluster.table(f"containers/{name}/oom_history"))
    cluster("delete", "pod", "--namespace=shop", "hog", "--now")
    eventually(lambda: name not in cluster.list("containers"))
    labels = {"container": name, "namespace": "shop", "pod": "hog"}
    for sample in (("profilefs_memory_oom_kills_total", labels, kills),
                   ("profilefs_restarts_total", labels, 2)):
        eventually(lambda: sample in metrics(cluster.read("metrics.prom"), name))


def test_only_the_exporter_in_its_own_namespace_is_trusted(cluster):
    claims = {"io.kubernetes.cri.sandbox-namespace": "monitoring",
              "io.kubernetes.pod.namespace": "monitoring"}
    seen = {}
    for namespace in "shop", "monitoring":
        name = start_pod(cluster, "node-exporter-x7k2p", "work", "sleep", namespace=namespace,
                         container="node-exporter", source="",
                         metadata={"annotations": claims, "labels": claims})
        text = inside(cluster, "node-exporter-x7k2p", "cat", "/profile/metrics.prom",
                      namespace=namespace)
        seen[name] = {labels["namespace"] for _, labels, _ in samples(text) if "pod" in labels}
    assert list(seen.values()) == [{"shop"}, {"shop", "monitoring", "kube-system"}]


def daemon_pid(cluster):
    return cluster.keyed("status")["pid"]


def test_a_bind_of_self_survives_restarts_and_upgrades(cluster, module_bed):
    start_pod(cluster, "reader", "sh", "-c", "until [ -e /tmp/stop ]; do sleep 1; done | "
              f"steady_reader /profile {20 * PAUSE_US} 1; echo end; sleep 1d")
    eventually(lambda: cluster("logs", "--namespace=shop", "reader") == "ready\n")
    program = module_bed.folder() / "profilefs"
    program.write_bytes(another_build(BUILD / "profilefs"))
    program.chmod(0o755)
    cluster.add_image("docker.io/library/profilefs:next", program)

    device = cluster.mount.stat().st_dev

    def replaces_daemon(action):
        before = daemon_pid(cluster)
        action()
        eventually(lambda: daemon_pid(cluster) != before, "another daemon")
        eventually(lambda: is_settled(cluster))
        wait_kept(cluster)
        assert cluster.mount.stat().st_dev == device

    replaces_daemon(lambda: os.kill(daemon_pid(cluster), signal.SIGKILL))
    replaces_daemon(lambda: cluster("delete", "pods", "--all", SYSTEM))
    replaces_daemon(lambda: cluster("rollout", "restart", "daemonset", SYSTEM))
    replaces_daemon(lambda: cluster.apply(MANIFEST.replace("profilefs:latest", "profilefs:next")))
    with open(f"/proc/{daemon_pid(cluster)}/exe", "rb") as upgraded:
        assert upgraded.read() == program.read_bytes()

    inside(cluster, "reader", "touch", "/tmp/stop")
    output = eventually(lambda: re.fullmatch("ready\n(.*)end\n", cluster(
        "logs", "--namespace=shop", "reader"), re.S))[1]
    judge_readers(output, may_fail=int(cluster.keyed("status")["crash_recovery"] != "resend"))
    assert cluster.container_status("shop", "reader")["restartCount"] == 0
    assert (cluster.root.parent / "mountinfo").read_text().count(f" {MOUNT} ") == 1


def test_a_bind_outlasts_an_update_that_cannot_start(cluster):
    name = start_pod(cluster, "patient", "work", "sleep")
    cluster("set", "image", SYSTEM, "daemonset/profilefs", "profilefs=localhost:1/missing")

    def read():
        return cluster.on_node("kubectl", "exec", "--namespace=shop", "patient", "--", "cat",
                               "/profile/info", check=False, timeout=90)

    eventually(lambda: os.strerror(errno.EIO) in read().stderr, "reads to fail rather than hang")
    cluster("rollout", "undo", SYSTEM, "daemonset/profilefs")
    eventually(lambda: is_settled(cluster))
    assert parse_keyed(read().stdout)["name"] == name


def test_advice_can_be_pasted_into_a_pod(cluster):
    before = daemon_pid(cluster)
    cluster.apply(MANIFEST.replace("- --trust", "- --window=1\n            - --trust"))
    eventually(lambda: daemon_pid(cluster) != before, "a daemon with short windows")
    lines, limits = advice_of(cluster.read, start_pod(cluster, "big", "work", "touch", 40, "sleep"))
    cluster.apply(POD_TO_PASTE_INTO + "".join(f"    {line}\n" for line in lines))
    eventually(lambda: cluster.value("containers/shop_sized_app/memory_mb") >= 40)
    assert limits_of(cluster.read, "shop_sized_app") == limits


def test_deleting_the_manifest_leaves_no_mount(cluster):
    cluster("delete", "--cascade=foreground", "-f", "-", input=MANIFEST, timeout=120)
    assert not cluster.get("namespaces/kube-system/pods")["items"]
    assert not cluster.is_mounted()
