"""Three daemons and a real NATS server, while nothing fails."""

import json
import math
import subprocess
import sys
import time

import pytest

from harness import BUILD, CPUS, NOBODY, SOURCE, WORK, run, wait_until, workload
from harness.nats import Server, job_cgroup, start_node, wait_joined
from mounted.traces import Span, otlp_spans, slept_or_ready_ms

pytestmark = pytest.mark.root


@pytest.fixture(scope="module")
def server(module_bed):
    return Server(module_bed).start()


@pytest.fixture(scope="module")
def nodes(module_bed, server):
    started = [start_node(module_bed, name, server.url) for name in ("a", "b.example.org", "c")]
    wait_joined(*started)
    return started


def test_remote_files_agree_with_their_own_nodes(nodes):
    a, b, c = nodes
    group = b.cgroups.child("odd name*>")
    worker = group.work("touch 50 burn 0.1 ready sleep").ready()
    run("sh", "-c", f"echo 'rows:500|c' > {b.mount}/self/statsd", cgroup=group)
    name = "odd\\x20name*>"
    local, remote = f"containers/{name}", f"nodes/{b.name}/containers/{name}"

    wait_until(lambda: b.table(f"{local}/history"), "its first window to end")
    assert a.list("nodes") == c.list("nodes") == ["a", b.name, "c"]
    assert a.list(f"nodes/{b.name}") == [file for file in b.list("node") if file != "stacks"]
    assert a.list(f"nodes/{b.name}/containers") == [name]
    assert a.list(remote) == [file for file in b.list(local) if file not in ("stacks", "tasks")]

    for file in ("memory_mb", "queue_size", "restarts", "avg_task_time", "counters", "info",
                 "processor_info", "latency_histogram", "restart_history", "io_stat"):
        before, theirs = b.read(f"{local}/{file}"), a.read(f"{remote}/{file}")
        assert theirs in (before, b.read(f"{local}/{file}")), file
    assert a.keyed(f"{remote}/cpu_stat")["usage_us"] == \
        b.keyed(f"{local}/cpu_stat")["usage_us"] > 90000
    assert [row["pid"] for row in a.table(f"{remote}/top")] == [worker.pid]
    assert a.table(f"{remote}/history")[:1] == b.table(f"{local}/history")[:1]
    assert a.keyed(f"{remote}/counters") == {"rows": 500}
    wait_until(lambda: [row["rule"] for row in b.table(f"{local}/diagnosis")] == ["ok"],
               "any wait at its start to leave the window")
    assert [row["rule"] for row in a.table(f"{remote}/diagnosis")] == ["ok"]

    for own, other in ((local, remote), ("node", f"nodes/{b.name}")):
        assert b.value(f"{own}/uptime") <= c.value(f"{other}/uptime") <= b.value(f"{own}/uptime")
        for file in ("summary", "report.html", "storage_info", "perf_stat", "blocked"):
            assert c.read(f"{other}/{file}").count("\n") > 1, file
        assert set(json.loads(c.read(f"{other}/profile.json"))) == \
            set(json.loads(b.read(f"{own}/profile.json")))

    group.remove()
    wait_until(lambda: name not in a.list(f"nodes/{b.name}/containers"), "it to go")
    wait_until(lambda: not run("cat", a.mount / remote / "uptime", check=False).stdout)


def test_access_rules_apply_to_the_local_reader(nodes):
    a, b, _ = nodes
    b.cgroups.child("private").work("name hiddenname ready sleep").ready()
    remote = a.mount / "nodes" / b.name / "containers/private"
    wait_until(lambda: "hiddenname" in run("cat", remote / "top", user=NOBODY).stdout)
    hidepid = ("mount -t proc -o hidepid=2 proc /proc && "
               f'exec setpriv --reuid={NOBODY} --regid={NOBODY} --clear-groups "$@"')
    shown = run("unshare", "--mount", "sh", "-c", hidepid, "sh", "cat", remote / "top",
                remote / "profile.json").stdout
    assert '"state":"running"' in shown and "hiddenname" not in shown

    confined = ["unshare", "--pid", "--fork"]
    assert run(*confined, "ls", a.mount / "nodes").stdout.split() == ["a"]
    for path in (remote / "memory_mb", remote.parents[1] / "uptime", a.mount / "cluster/members"):
        assert not run(*confined, "cat", path, check=False).stdout


def test_a_job_is_merged_over_its_nodes_and_stays(nodes):
    groups = [job_cgroup(node.cgroups, 4711) for node in nodes]
    sizes = [20, 40, 90]
    for node, group, size in zip(nodes, groups, sizes):
        group.work(f"touch {size} ready sleep").ready()
        run("sh", "-c", f"echo 'rows:{size}|c\nquery:{size}|ms' > {node.mount}/self/statsd",
            cgroup=group)

    for reader in nodes:
        def merged():
            members = reader.table("jobs/4711/members")
            assert [(row["node"], row["container"], row["state"]) for row in members] == \
                [(node.name, "slurm-4711", "running") for node in nodes]
            counters = reader.keyed("jobs/4711/counters")
            assert (counters["rows"], counters["query.count"]) == (150, 3)
            assert counters["query.p50_ms"] == pytest.approx(40, rel=0.05)
            assert reader.keyed("jobs/4711/latency_stat")["total_count"] == sum(
                node.keyed("containers/slurm-4711/latency_stat")["total_count"] for node in nodes)
            assert "4711" in reader.list("jobs")
            spread = reader.rows("jobs/4711/quantiles", "metric")["memory_mb"]
            assert [spread[key] for key in ("min", "p50", "max", "mean")] == \
                pytest.approx([20, 40, 90, 50], abs=4)
            return reader.value("jobs/4711/memory_mb") == pytest.approx(150, abs=10)

        wait_until(merged, timeout=30)
    wait_until(lambda: nodes[0].table("jobs/4711/history")[-1:] and
               nodes[0].table("jobs/4711/history")[-1]["memory_mb"] == pytest.approx(150, abs=10),
               "the history to sum the nodes")

    for group in groups:
        group.remove()
    for reader in nodes:
        wait_until(lambda: [row["state"] for row in reader.table("jobs/4711/members")]
                   == ["exited"] * 3, "the job to end")
    for file in ("members", "blocked", "uptime", "counters", "info"):
        assert len({reader.read(f"jobs/4711/{file}") for reader in nodes}) == 1, file

    # The ID comes again, on one node only.
    job_cgroup(nodes[1].cgroups, 4711).work("ready sleep").ready()
    for reader in nodes:
        wait_until(lambda: [(row["node"], row["state"]) for row in
                            reader.table("jobs/4711/members")] == [(nodes[1].name, "running")])


@pytest.mark.alone
@pytest.mark.asan
def test_job_rules_judge_across_nodes(nodes):
    a, b, c = nodes
    groups = {(node.name, job): job_cgroup(node.cgroups, job) for node in nodes for job in (1, 2)}
    for node in (c, b, a):
        groups[node.name, 2].work("ready sleep" if node is c else "ready sleep 0.3").ready()
    for node in nodes:
        groups[node.name, 1].work("spin" if node is a else "sleep")

    def findings(job, *rules):
        found = b.rows(f"jobs/{job}/diagnosis", "rule")
        return set(rules) <= set(found) and found

    try:
        found = wait_until(lambda: findings(1, "load_imbalance", "idle_node"), timeout=40)
    finally:
        groups["a", 1].kill()
    assert found["idle_node"]["message"].split()[0] in (b.name, "c")
    wait_until(lambda: " on c " in b.rows("jobs/2/diagnosis", "rule")["stragglers"]["message"])
    slowest = wait_until(lambda: b.table("jobs/2/stragglers"))[0]
    assert (slowest["node"], slowest["command"], slowest["pid"]) == ("c", "slurm-2", None)


@pytest.mark.alone
def test_a_jobs_quantiles_are_those_of_the_pooled_waits(bed, server):
    # So long a window that every wait stays recent.
    nodes = [start_node(bed, name, server.url, window=300) for name in ("p", "q", "r")]
    wait_joined(*nodes)
    groups = [job_cgroup(node.cgroups, 99) for node in nodes]
    members = []
    for group, count, period_us in zip(groups, (150, 30, 10), (4000, 20000, 80000)):
        members.append(group.spawn(workload("own_waits"), count, cpus=CPUS[-1]))
        group.set_quota(0.25, period_us)
    pooled = sorted(int(ns) / 1000 for member in members for ns in member.read_line(60).split())
    for group in groups:
        group.set_quota(None)
        group.kill()

    for reader in nodes:
        wait_until(lambda: [row["state"] for row in reader.table("jobs/99/members")]
                   == ["exited"] * 3, "the job to end")
    assert len({reader.read("jobs/99/latency_stat") for reader in nodes}) == 1
    for node in nodes:
        node.wait_listed("slurm-99", "exited")
    stat = nodes[0].keyed("jobs/99/latency_stat")
    bucket_ends = sorted(row["le_us"] for node in nodes
                         for row in node.table("exited/slurm-99/latency_histogram")
                         for _ in range(row["count"]))
    assert stat["count"] == len(bucket_ends) >= len(pooled)

    # The waits that the members could not time themselves may lie anywhere in the order.
    untimed = stat["count"] - len(pooled)
    for key, quantile in (("p50_us", 0.5), ("p90_us", 0.9), ("p99_us", 0.99)):
        rank = math.ceil(quantile * stat["count"] - 1e-9)
        lowest = pooled[rank - untimed - 1] if rank > untimed else 0
        highest = pooled[rank - 1] if rank <= len(pooled) else math.inf
        assert lowest * 0.95 <= stat[key] <= highest * 1.05, key
        assert stat[key] == pytest.approx(bucket_ends[rank - 1], rel=0.05), key


def test_a_request_is_followed_over_three_nodes(bed, nodes):
    disk, slow = bed.loop_device(), nodes[2].cgroups.child("worker")
    slow.throttle_io(disk, riops=20)
    a, b, c = nodes
    relay = [sys.executable, "-S", SOURCE / "tests/mounted/relay.py"]
    worker = slow.spawn(*relay, c.mount, "worker", "disk", disk.path)
    service = b.cgroups.child("service").spawn(*relay, b.mount, "service", "next",
                                               worker.read_line())
    call = 'exec 3<>/dev/tcp/127.0.0.1/$0; echo $TRACEPARENT >&3; echo $TRACEPARENT $(cat <&3)'
    traceparent, disk_ms = run(BUILD / "profilefs-run", "--mount", a.mount, "--name", "client",
                               "--trace", "bash", "-c", call, service.read_line(),
                               cgroup=a.cgroups.child("shell")).stdout.split()
    trace, disk_ms = traceparent.split("-")[1], float(disk_ms)

    for reader in nodes:
        wait_until(lambda: len(reader.table(f"requests/{trace}/spans")) == 3, "three spans")
        reader.wait_listed(trace, "requests")
    assert len({reader.read(f"requests/{trace}/spans") for reader in nodes}) == 1
    client, service, worker = rows = b.table(f"requests/{trace}/spans")
    assert [(row["name"], row["node"], row["parent"]) for row in rows] == \
        [("client", "a", None), ("service", b.name, client["span"]),
         ("worker", "c", service["span"])]
    not_waiting = worker["running_ms"] + worker["queue_ms"]
    assert disk_ms * 0.95 - not_waiting <= worker["disk_ms"] <= worker["duration_ms"]
    assert worker["network_ms"] == 0 and service["disk_ms"] < disk_ms / 4
    for caller in (client, service):
        assert caller["network_ms"] >= disk_ms * 0.95 - caller["queue_ms"]

    exported = otlp_spans(a, trace)
    for outer, inner in (("client", "service"), ("service", "worker")):
        assert exported[inner]["parentSpanId"] == exported[outer]["spanId"]
        assert exported[outer]["start"] < exported[inner]["start"] < exported[inner]["end"] \
            < exported[outer]["end"]
    assert exported["worker"]["host.name"] == "c"
    assert exported["worker"]["profilefs.disk_ms"] == worker["disk_ms"]

    whatif = c.rows(f"requests/{trace}/whatif", "without")
    assert whatif["none"]["predicted_ms"] == pytest.approx(client["duration_ms"], abs=0.01)
    assert whatif["disk"]["predicted_ms"] <= client["duration_ms"] - worker["disk_ms"] * 0.95
    assert whatif["network"]["predicted_ms"] >= worker["duration_ms"] - 0.01
    summary = a.read(f"requests/{trace}/summary")
    assert any(line.split()[:3] == ["*", "worker", "c"] and line.endswith(" disk")
               for line in summary.splitlines()), summary


def test_profilefs_run_traces_a_pipeline_over_machines(nodes):
    a, b, _ = nodes
    inner = [BUILD / "profilefs-run", "--mount", b.mount, "--name", "there", WORK, "sleep", 0.1]
    shell = b.cgroups.child("login").spawn("sh", "-c", 'read TRACEPARENT; export TRACEPARENT; "$@"',
                                           "sh", *inner, stdin=subprocess.PIPE)
    with Span(a, "here") as span:
        shell.communicate(span.traceparent + "\n", timeout=30)
    rows = wait_until(lambda: a.table(f"requests/{span.trace}/spans")[1:], "the remote span")
    assert [(row["name"], row["node"]) for row in rows] == [("there", b.name)]
    assert slept_or_ready_ms(rows[0]) >= 99


def test_a_child_from_a_node_with_a_wrong_clock_stays_within_its_parent(server, nodes):
    with Span(nodes[0], "parent") as parent:
        time.sleep(0.05)
    for number, error_s in enumerate((-3600, 3600), 1):
        span = f"{number:016x}"
        server.client().request(f"profilefs.spans.span.{parent.trace}.{span}", {
            "version": 1, "trace": parent.trace, "span": span, "parent": parent.id, "uid": 0,
            "name": f"off by {error_s}", "node": f"n{number}", "duration_ns": 20_000_000,
            "start_ns": time.time_ns() + error_s * 10**9, "from_a_later_release": [1, {}]})
    spans = wait_until(lambda: len(found := otlp_spans(nodes[2], parent.trace)) == 3 and found)
    for error_s in (-3600, 3600):
        child = spans[f"off by {error_s}"]
        assert spans["parent"]["start"] <= child["start"] < child["end"] <= spans["parent"]["end"]
        assert child["profilefs.shift_ms"] == pytest.approx(-error_s * 1000, rel=0.01)


def test_bad_messages_are_counted_and_dropped(server, nodes):
    reader, client = nodes[0], server.client()
    good = {"version": 1, "node": "fake", "window": 300, "mount": "f" * 16, "new_field": {"x": 1},
            "profile": {"figures": {"memory_mb": 7, "new_figure": 1, "uptime": "soon"}}}
    beats = [b"", b"\xff\x00", b"[]", b'{"version":1', b"[" * 500000, {**good, "version": 2},
             {**good, "version": None}, {**good, "window": -1}, {**good, "profile": 3},
             {**good, "node": "b.example.org"}, {**good, "node": "x" * 300}]
    questions = [(b"{}", "_INBOX.a"), ({"version": 1, "ask": "rm"}, "_INBOX.a"),
                 ({"version": 1, "ask": "profile"}, "profilefs.elsewhere")]
    wait_joined(reader)
    before = reader.status()["cluster_bad_messages"]
    for beat in beats:
        client.publish("profilefs.live.node.fake", beat)
    for token, name in (("%2E%2E", ".."), ("a%2Fb", "a/b"), ("a%0Ab", "a\nb")):
        client.publish(f"profilefs.live.node.{token}", {**good, "node": name})
    for question, reply in questions:
        client.publish("profilefs.ask.a", question, reply)
    client.publish("profilefs.live.node.fake", good)

    fake = wait_until(lambda: reader.rows("cluster/members", "node")["fake"])
    assert (fake["memory_mb"], fake["uptime"]) == (7, None)
    assert set(reader.list("nodes")) - {"p", "q", "r"} == {"fake", *(node.name for node in nodes)}
    wait_until(lambda: reader.status()["cluster_bad_messages"] >= before + len(beats) + 6)
    assert reader.keyed("nodes/fake/info")["state"] == "unreachable"
    assert reader.table("nodes/fake/diagnosis") == []
