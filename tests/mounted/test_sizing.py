"""whatif_cpus, sizing and cpu_available. Their accuracy is judged in tests/bench."""

import json
import re

import pytest
from harness import CPUS, WORK, run, wait_until
from harness.nats import Server, job_cgroup, start_node, wait_joined
from harness.services import App, Client

pytestmark = pytest.mark.root

MB = 1 << 20


def whatif_cpus(daemon, directory):
    return daemon.rows(f"{directory}/whatif_cpus", "cpus")


def burn_under_a_quota(cgroup, seconds):
    cgroup.set_quota(0.1)
    return cgroup.work(f"burn {seconds}")


@pytest.mark.guest
def test_a_throttled_run_is_replayed_as_soon_as_it_has_ended(cgroups, daemon):
    cgroup = cgroups.child("run")
    burn_under_a_quota(cgroup, 0.2).wait()
    daemon.wait_empty("run")
    cpu_ms = cgroup.cpu_usage_us() / 1000
    took_ms = daemon.rows("exited/run/whatif", "without")["none"]["predicted_ms"]
    rows = whatif_cpus(daemon, "exited/run")
    assert rows[0.05]["predicted_ms"] == pytest.approx(20 * cpu_ms, rel=0.25)
    assert rows[0.05]["throttled_percent"] > 85
    assert 0.9 * cpu_ms < rows[1]["predicted_ms"] <= took_ms - cgroup.throttled_us() / 2000
    assert rows[1]["throttled_percent"] == 0
    assert rows[1]["speedup"] == pytest.approx(took_ms / rows[1]["predicted_ms"], abs=0.01)
    assert rows == whatif_cpus(daemon, "containers/run")


def test_a_server_has_the_time_of_its_responses(cgroups, daemon):
    Client(cgroups.child("user"), App(cgroups.child("app")).url(spin=10), connections=2)

    def waits_for_both():
        rows = whatif_cpus(daemon, "containers/app")
        slow, quick = (rows and rows[cpus]["predicted_ms"] or 0 for cpus in (0.1, 1))
        return 190 < slow < 280 + quick and 10 < quick < slow - 100

    wait_until(waits_for_both, "two requests of 10 ms to take 200 under a tenth of a CPU")


def test_a_job_over_two_nodes_takes_as_long_as_its_slower_member(bed):
    server = Server(bed).start()
    nodes = [start_node(bed, name, server.url) for name in "ab"]
    wait_joined(*nodes)
    cgroups = [job_cgroup(node.cgroups, 7) for node in nodes]
    cgroups[1].set_memory_limit(300)
    cgroups[0].set_memory_limit(100)
    for worker in [burn_under_a_quota(*each) for each in zip(cgroups, (0.05, 0.25))]:
        worker.wait()
    for node in nodes:
        wait_until(lambda: [row["state"] for row in node.table("jobs/7/members")] == ["exited"] * 2)
        assert whatif_cpus(node, "jobs/7")[0.05]["predicted_ms"] == pytest.approx(5000, rel=0.3)
        sizing = node.keyed("jobs/7/sizing")
        assert sizing["current_cpu_limit"] == 0.1
        assert sizing["current_memory_limit_bytes"] == 300 * MB


@pytest.mark.timeout(180)
def test_advice_draws_on_earlier_runs_and_can_be_pasted(bed, podman):
    """The 30 windows are shared by every case, as they take 30 seconds."""
    daemon, plain = bed.daemon(), bed.daemon(no_bpf=True)
    starved = bed.cgroups.child("starved")
    starved.set_memory_limit(30)
    starved.work("sleep")
    last_acts = {"peaks": 100, "killed": 400}  # in MB, just before their cgroups go
    for name, megabytes in last_acts.items():
        podman.start(name, "sh", "-c",
                     f"while ! [ -e /go ]; do sleep 0.2; done; exec work touch {megabytes}",
                     options=["--rm", "--memory", "200m", "--memory-swap", "200m"])

    def sizing(name, of=daemon):
        return of.keyed(f"containers/{name}/sizing")

    def observed(ms):
        wait_until(lambda: sizing("web")["observed_ms"] > ms, timeout=60)

    podman.start("web", "work", "sleep")
    observed(2000)
    podman.exec("web", "work", "touch", 100, "burn", 0.5)  # between two readings, most likely
    starved.work("touch 100").wait()
    observed(5000)
    assert not {"cpu_limit", "memory_limit_bytes"} & set(sizing("web"))
    assert "What to give" not in daemon.read("containers/web/summary")
    podman("rm", "--force", "--time", 0, "web")
    podman.start("web", "work", "sleep")
    observed(10000)
    daemon.stop()
    daemon.start()
    wait_until(lambda: sizing("web")["observed_ms"] > 10000, "the stored past", timeout=8)

    advice = wait_until(lambda: "cpu_limit" in sizing("web") and sizing("web"), timeout=60)
    assert advice["observed_ms"] > 26000
    assert 100 * MB <= advice["memory_request_bytes"] < 125 * MB < advice["memory_limit_bytes"]
    assert advice["cpu_request"] < advice["cpu_limit"] > 0.15
    assert advice["current_cpu_limit"] == advice["current_memory_limit_bytes"] == "max"
    assert "memory_limit_bytes" not in wait_until(
        lambda: "cpu_limit" in sizing("starved") and sizing("starved"))
    assert "cpu_limit" not in wait_until(
        lambda: "memory_limit_bytes" in sizing("web", plain) and sizing("web", plain))
    assert plain.table("containers/web/whatif_cpus") == []

    for name in last_acts:
        wait_until(lambda: "memory_limit_bytes" in sizing(name), "advice", timeout=30)
        run("touch", f"/proc/{podman.pid(name)}/root/go")
        daemon.wait_listed(name, "exited")
    assert daemon.keyed("exited/peaks/sizing")["memory_request_bytes"] > 95 * MB
    assert "memory_limit_bytes" not in daemon.keyed("exited/killed/sizing")

    assert json.loads(daemon.read("containers/web/profile.json"))["sizing"]["cpu_limit"] == \
        advice["cpu_limit"]
    metric = re.search(r'^profilefs_advised_cpus{container="web".*setting="limit"} (.*)',
                       daemon.read("metrics.prom"), re.M)
    assert float(metric[1]) == advice["cpu_limit"]
    flags = re.search("^--cpus=.*", daemon.read("containers/web/summary"), re.M)[0]
    assert flags in daemon.read("containers/web/report.html")

    podman.start("pasted", "work", "touch", 100, "sleep", options=flags.split())
    wait_until(lambda: daemon.value("containers/pasted/memory_mb") >= 100)
    for key in ("cpu_limit", "memory_limit_bytes"):
        assert sizing("pasted")[f"current_{key}"] == advice[key]


@pytest.mark.alone
@pytest.mark.skipif(len(CPUS) < 2, reason="needs two CPUs")
def test_cpu_available_follows_the_quota_the_cpu_set_and_the_neighbours(cgroups, daemon):
    def becomes(count, directory="containers/own"):
        wait_until(lambda: daemon.read(f"{directory}/cpu_available") == f"{count}\n")

    # Work at a lowered priority does not count, and this keeps the machine's chores off the CPUs.
    for cpu in CPUS:
        cgroups.child("nice").spawn("nice", "-n", 19, WORK, "spin", cpus=cpu)
    own = cgroups.child("own")
    own.set_cpus(*CPUS[:2])
    worker = own.work("spin", cpus=CPUS[0])
    becomes(2)
    becomes(len(CPUS) - 1, "node")
    own.set_quota(1.5)
    assert daemon.value("containers/own/cpu_available") == 1
    own.set_quota(None)
    own.set_cpus(CPUS[0])
    assert daemon.value("containers/own/cpu_available") == 1
    own.set_cpus(*CPUS[:2])
    own.work("sleep")
    worker.end()
    assert daemon.value("containers/own/cpu_available") == 2
    cgroups.child("neighbour").work("spin", cpus=CPUS[1])
    becomes(1)
