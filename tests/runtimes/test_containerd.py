"""A real containerd's pods and containers have their names and their jobs."""

import re
from pathlib import Path

import pytest

from harness import LAYOUT, SOURCE, Cgroup, unique_name, wait_until
from harness.cgroups import HIERARCHIES
from harness.containerd import Containerd
from harness.folders import with_folders

pytestmark = [pytest.mark.root, pytest.mark.timeout(300)]

ID, OTHER_ID = "0123456789abcdef" * 4, "fedcba9876543210" * 4
JOB = "profilefs.job"
USUAL = ("/var/lib/containerd", "/run/containerd")
DISTRIBUTIONS = {
    "k3s": ("/var/lib/rancher/k3s/agent/containerd", "/run/k3s/containerd"),
    "rke2": ("/var/lib/rancher/rke2/agent/containerd", "/run/k3s/containerd"),
    "k0s": ("/var/lib/k0s/containerd", "/run/k0s/containerd"),
    "microk8s": ("/var/snap/microk8s/common/var/lib/containerd",
                 "/var/snap/microk8s/common/run/containerd"),
}


def job_of(daemon, name):
    info = daemon.keyed(f"containers/{name}/info")
    return info.get("job"), info["batch"]


def start_daemon(bed, engine, places=USUAL):
    return bed.daemon(**with_folders(bed, dict(zip(places, [engine.root, engine.state]))))


def test_a_pods_label_or_annotation_makes_a_job(bed, cgroups):
    engine = Containerd(bed, cgroups.child("runtime"))
    daemon = start_daemon(bed, engine)
    pods = {"labelled": {"labels": {JOB: "train"}}, "annotated": {"annotations": {JOB: "train"}},
            "plain": {}}
    workers = []
    for name, metadata in pods.items():
        pod = engine.start_pod(name, cgroups.child(f"kubepods/pod{name}").path, **metadata)
        workers.append(engine.start_in_pod(pod, "app"))

    def check(daemon):
        daemon.wait_listed("shop_plain_app")
        for name in pods:
            wait_until(lambda: job_of(daemon, f"shop_{name}_POD") == (None, 0))
        assert job_of(daemon, "shop_plain_app") == (None, 0)
        for name in ("labelled", "annotated"):
            assert job_of(daemon, f"shop_{name}_app") == ("label-train", 1)
        wait_until(lambda: len(daemon.table("jobs/label-train/members")) == 2)

    check(daemon)
    for places in DISTRIBUTIONS.values():
        check(start_daemon(bed, engine, places))

    # Without the database there are still names.
    assert start_daemon(bed, engine, ("/var/lib/other", USUAL[1])).list("containers") == \
        daemon.list("containers")

    engine.stop_in_pod(workers[0])
    daemon.wait_listed("shop_labelled_app", "exited")
    assert daemon.keyed("exited/shop_labelled_app/info")["job"] == "label-train"


def remove_from_unified_top(bed, pod_slice):
    """On a hybrid host runc starts from there, wherever its own cgroup is."""
    for folder in HIERARCHIES["unified"].glob(f"{pod_slice}:*"):
        Cgroup(bed, f"/{folder.name}", only=["unified"]).remove()


def test_a_pod_under_the_wrong_cgroup_driver_is_one_container(bed, cgroups):
    """systemd leaves a service at the top in the hierarchies that it does not manage."""
    unmanaged = {"cpuset", "freezer", "perf_event", "hugetlb", "net_cls", "net_prio"}
    service = cgroups.child("system.slice/containerd.service", only=set(HIERARCHIES) - unmanaged)
    engine = Containerd(bed, *([] if LAYOUT == "v2" else [cgroups]), service)
    pod_slice = f"kubepods-besteffort-pod{unique_name()}.slice"
    if LAYOUT == "hybrid":
        bed.defer(remove_from_unified_top, bed, pod_slice)
    pod = engine.start_pod("web", f"/kubepods.slice/{pod_slice}")
    daemon = start_daemon(bed, engine)
    pid = engine.pid(engine.start_in_pod(pod, "app", "touch 100 sleep"))

    assert daemon.keyed(f"tasks/{pid}/info")["container"] == "shop_web_app"
    assert [name for name in daemon.list("containers") if "shop" in name] == [
        "shop_web_POD", "shop_web_app"]
    wait_until(lambda: daemon.value("containers/shop_web_app/memory_mb") >= 100)
    assert daemon.keyed("containers/shop_web_app/info")["state"] == "running"
    assert sum(row["memory_mb"] >= 100 for row in daemon.table("top")) == 1


def test_labels_of_ctr_and_nerdctl_make_jobs(bed, cgroups):
    """nerdctl is not packaged, so ctr makes its cgroups and labels."""
    engine = Containerd(bed, cgroups.child("runtime"))
    daemon = start_daemon(bed, engine)
    for index in range(60):  # so that their list takes several pages
        engine("namespaces", "create", f"a{index}-{'x' * 60}")
    engine.start("web", f"{cgroups.path}/default/web", {JOB: "one"})
    engine.start(ID, f"{cgroups.path}/system.slice/nerdctl-{ID}.scope",
                 {JOB: "two", "nerdctl/name": "trainer"})
    engine.start(OTHER_ID, f"{cgroups.path}/other/{OTHER_ID}",
                 {"com.docker.compose.project": "shop", "nerdctl/name": "db"}, namespace="other")
    cgroups.child("elsewhere/web").work("ready sleep").ready()

    node = daemon.keyed("node/info")["name"]
    wait_until(lambda: job_of(daemon, "db") == (f"shop@{node}", 0))
    assert job_of(daemon, "default-web") == ("label-one", 1)
    assert job_of(daemon, "trainer") == ("label-two", 1)
    assert job_of(daemon, "elsewhere-web") == (None, 0)
    for name in ("trainer", "db"):
        assert daemon.keyed(f"containers/{name}/info")["runtime"] == "containerd"

    engine("containers", "label", ID, "nerdctl/name=renamed")
    daemon.wait_listed("renamed")


def test_the_daemon_set_binds_each_distributions_folders():
    manifest = (SOURCE / "packaging/daemonset.yaml").read_text()
    inside = dict(re.findall(r"name: (\S+)\s+mountPath: (\S+)", manifest))
    outside = dict(re.findall(r"name: (\S+)\s+hostPath: {path: ([^,]+)", manifest))
    assert inside == outside
    assert manifest.count("hostPath:") == len(re.findall(r"hostPath: {.*, type: \w+}", manifest))
    for places in [USUAL, *DISTRIBUTIONS.values()]:
        for place in places:
            assert any(map(Path(place).is_relative_to, inside.values())), place
