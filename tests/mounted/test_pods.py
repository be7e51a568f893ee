"""Pods, as cgroups and containerd's files: their trust, their labels, and what reads those."""

import json
import re
import secrets
from pathlib import Path

import pytest
from outputs import prometheus_program, samples

from harness import BUILD, SOURCE, WORK, run, wait_until
from harness.folders import with_folders

# The first run downloads Prometheus.
pytestmark = [pytest.mark.root, pytest.mark.timeout(300)]

MONITORING = SOURCE / "packaging/monitoring"
SERVER = """
    ip link set lo up; busybox httpd -p 127.0.0.1:80 -h /etc
    while busybox wget -qO /dev/null http://127.0.0.1/passwd; do sleep 0.05; done"""


class Node:
    def __init__(self, bed, **options):
        self.bed, self.state = bed, bed.folder()
        self.daemon = bed.daemon(**with_folders(bed, {"/run/containerd": self.state}), **options)

    def container(self, name):
        """Its cgroup, which is empty."""
        identifier = secrets.token_hex(32)
        bundle = self.state / "io.containerd.runtime.v2.task/k8s.io" / identifier
        bundle.mkdir(parents=True)
        keys = "sandbox-namespace", "sandbox-name", "container-name"
        (bundle / "config.json").write_text(json.dumps({"annotations": {
            f"io.kubernetes.cri.{key}": part for key, part in zip(keys, name.split("_"))}}))
        group = self.bed.cgroups.child(f"kubepods/pod{identifier[:8]}/{identifier}")
        self.daemon.wait_listed(name)
        return group

    def labels(self, name):
        """Each distinct pair that the container's series have."""
        return {(labels.get("namespace"), labels.get("pod"))
                for _, labels, _ in samples(self.daemon.read("metrics.prom"))
                if labels.get("container") == name}


def test_a_pattern_trusts_pods_of_its_namespace_only(bed, cgroups):
    node = Node(bed, trust="monitoring_agent-*_app", no_bpf=True)
    groups = {name: node.container(name) for name in (
        "monitoring_agent-x7k2p_app", "monitoring_agent-x7k2p_sidecar", "monitoring_web_app",
        "monitoring-2_agent-x_app", "shop_monitoring_agent-app")}
    groups["monitoring_agent-lxc_app"] = cgroups.child("lxc.payload.monitoring_agent-lxc_app")
    node.daemon.wait_listed("monitoring_agent-lxc_app")
    for name, group in groups.items():
        seen = run("ls", node.daemon.mount / "containers", cgroup=group).stdout.split()
        assert set(seen) == (set(groups) if name == "monitoring_agent-x7k2p_app" else {name})


@pytest.mark.parametrize("pattern", ["*", "web*", "*_agent_app", "monitoring*_agent_app", "ns_*"])
def test_a_pattern_that_a_tenant_could_match_is_refused(pattern):
    result = run(BUILD / "profilefs", "--check", "--trust", f"web,{pattern}", check=False)
    assert result.returncode == 2 and f"'{pattern}' is not a pattern for pods" in result.stderr


def kill_for_memory(group):
    group.set_memory_limit(20)
    assert group.spawn(WORK, "touch", 200).wait(30) == -9


def test_a_pods_series_have_its_labels_also_once_it_has_gone(bed, cgroups):
    node = Node(bed)
    groups = {"shop_web-0.a_app": node.container("shop_web-0.a_app"),
              "not_a_pod": cgroups.child("not_a_pod")}
    expected = [{("shop", "web-0.a")}, {(None, None)}]
    for name, group in groups.items():
        group.work("ready sleep").ready()
        node.daemon.wait_listed(name)
        kill_for_memory(group)
        wait_until(lambda: node.daemon.table(f"containers/{name}/oom_history"))
    assert list(map(node.labels, groups)) == expected

    for group in groups.values():
        group.remove()
    wait_until(lambda: not node.daemon.list("containers"))
    assert list(map(node.labels, groups)) == expected
    assert node.daemon.read("metrics.prom").count("not_a_pod") == 2
    node.daemon.reload()
    assert list(map(node.labels, groups)) == expected


def test_a_pod_that_crashes_between_scrapes_shows_its_restarts(bed):
    node = Node(bed)
    for _ in range(3):
        group = node.container("shop_loop_app")
        assert group.spawn("false").wait() == 1
        node.daemon.wait_empty("shop_loop_app")
        group.remove()
        wait_until(lambda: not node.daemon.list("containers"))
    expected = ("profilefs_restarts_total",
                {"container": "shop_loop_app", "namespace": "shop", "pod": "loop"}, 2)
    wait_until(lambda: expected in samples(node.daemon.read("metrics.prom")))


def test_the_alerts_pass_their_tests():
    tests = Path(__file__).with_name("alerts_test.yaml")
    run(prometheus_program("promtool"), "check", "rules", MONITORING / "alerts.yaml")
    run(prometheus_program("promtool"), "test", "rules", tests)
    for alert in re.findall(r"alert: (\w+)", (MONITORING / "alerts.yaml").read_text()):
        assert f"alertname: {alert}\n        exp_alerts:" in tests.read_text()


def series_of(text):
    return {name + "{" + ",".join(f"{key}={json.dumps(value)}" for key, value in labels.items())
            + "}": value for name, labels, value in samples(text)}


def test_every_alert_and_panel_has_its_metrics(bed):
    """promtool evaluates each panel's query, for one pod, on two real scrapes."""
    node = Node(bed)
    group = node.container("shop_web_app")
    kill_for_memory(group)
    node.daemon.wait_listed("shop_web_app", "exited")
    group.set_memory_limit(100)
    group.set_quota(0.1)
    group.spawn("unshare", "--net", "sh", "-ec", f"{WORK} spin & {SERVER}")
    bed.defer(group.kill)

    dashboard = (MONITORING / "dashboard.json").read_text()
    used = set(re.findall(r"profilefs_\w+", dashboard + (MONITORING / "alerts.yaml").read_text()))
    used = {name.replace("node_diagnosis", "diagnosis") for name in used}  # the node may be well

    def scrape():
        found = series_of(node.daemon.read("metrics.prom"))
        assert not used - {series.split("{")[0] for series in found}
        return found

    def later_scrape():
        found = scrape()
        return found != first and found

    first = wait_until(scrape, timeout=30, interval=0.2)
    second = wait_until(later_scrape, interval=0.2)
    choices = {"$instance": ".*", "$namespace": "shop", "$pod": "web",
               "$container": "shop_web_app", "$__rate_interval": "5m"}
    queries = [re.sub(r"\$\w+", lambda found: choices[found[0]], target["expr"])
               for panel in json.loads(dashboard)["panels"] for target in panel["targets"]]
    tests = bed.folder() / "panels.json"
    tests.write_text(json.dumps({"tests": [{
        "interval": "1m",
        "input_series": [{"series": key, "values": f"{first.get(key, '_')} {value}"}
                         for key, value in second.items()],
        "promql_expr_test": [{"expr": f"group({query})", "eval_time": "1m",
                              "exp_samples": [{"labels": "{}", "value": 1}]}
                             for query in queries]}]}))
    run(prometheus_program("promtool"), "test", "rules", tests)
