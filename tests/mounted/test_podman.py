"""The main job: a real container named web, with the kernel's figures."""

import time

import pytest

from harness import CPUS, schedstat, wait_until


def check_web(daemon, engine, runtime):
    """Two spinners share one CPU, so each waits about as long as it runs."""
    before_start = time.monotonic()
    identifier = engine.start(
        "web", "work", "touch", 100, "threads", 2, "spin",
        options=["--cpuset-cpus", CPUS[-1], "--memory", "300m"])
    after_start = time.monotonic()
    cgroup, pid = engine.cgroup("web"), engine.pid("web")

    wait_until(lambda: daemon.list("containers") == ["web"], "web alone to be listed")
    info = daemon.keyed("containers/web/info")
    assert (info["name"], info["runtime"], info["id"]) == ("web", runtime, identifier)
    assert daemon.keyed(f"containers/{identifier}/info")["name"] == "web"
    assert daemon.list("containers/web/tasks") == [str(pid)]
    assert daemon.keyed(f"tasks/{pid}/info")["container"] == "web"
    assert "web" in daemon.rows("top", "name")

    wait_until(lambda: len(daemon.table(f"tasks/{pid}/threads")) == 2, "the memory to be touched")
    assert daemon.value("containers/web/memory_mb") == pytest.approx(100, abs=10)
    assert daemon.keyed("containers/web/memory_stat")["limit_bytes"] == 300 << 20

    least = time.monotonic() - after_start
    uptime = daemon.value("containers/web/uptime") / 1000
    assert least - 0.1 <= uptime <= time.monotonic() - before_start + 0.1

    check_waits(daemon, "web", cgroup)
    engine("rm", "--force", *(["--time", 0] if runtime == "podman" else []), "web")
    wait_until(lambda: daemon.list("containers") == [], "web to go")


def check_waits(daemon, name, cgroup):
    """For a container whose threads contend for a CPU."""
    def totals():
        """Frozen, it has no wait in progress, which one source would count before the other."""
        cgroup.freeze()
        try:
            return (daemon.keyed(f"containers/{name}/latency_stat")["total_us"],
                    schedstat(*cgroup.pids()).wait_ns / 1000)
        finally:
            cgroup.thaw()

    ours, kernels = totals()
    wait_until(lambda: schedstat(*cgroup.pids()).wait_ns / 1000 > kernels + 1e6, "a second's wait")
    stat = daemon.keyed(f"containers/{name}/latency_stat")
    assert stat["count"] > 0
    assert daemon.value(f"containers/{name}/latency") > 0.5  # a time slice or more
    assert daemon.value(f"containers/{name}/queue_size") >= 1
    ours_later, kernels_later = totals()
    assert ours_later - ours == pytest.approx(kernels_later - kernels, rel=0.02)

    least = cgroup.cpu_usage_us()
    used = daemon.keyed(f"containers/{name}/cpu_stat")["usage_us"]
    assert least <= used <= cgroup.cpu_usage_us()


@pytest.mark.guest
def test_a_container_named_web(daemon, podman):
    check_web(daemon, podman, "podman")
