"""The shipped server configuration: all works under it, and no node can speak for another."""

import pytest

from harness import SOURCE, run, wait_until
from harness.nats import Hub, Server, job_cgroup, server_trio, start_node, wait_joined
from harness.released import released_program
from mounted.test_cluster_faults import do_work, wait_status, wait_work_arrived
from mounted.traces import Span, otlp_spans

pytestmark = pytest.mark.root

VICTIM, TOKEN = "v.example.org", "v%2Eexample%2Eorg"
STREAMS = ("PROFILEFS_LIVE", "PROFILEFS_JOBS", "PROFILEFS_SPANS")


def beat(node):
    return {"version": 1, "node": node, "window": 300, "mount": "0" * 15 + "1",
            "profile": {"figures": {"memory_mb": 7}}}


def share(job, node):
    return {"version": 1, "job": job, "node": node, "run": "f" * 16, "number": 0, "window": 300,
            "began": 4e9, "until": 4e9, "age_ms": 0,
            "members": [{"name": "forged", "key": "f" * 16, "profile": {"figures": {}}}]}


def span(trace, span_id, node):
    return {"version": 1, "trace": trace, "span": span_id, "node": node, "name": "forged",
            "uid": 0, "start_ns": 1 << 61, "duration_ns": 1}


@pytest.fixture(scope="module")
def hub(module_bed):
    hub = Hub(module_bed)
    hub.accounts("trust", "hub")
    hub.accounts("add", VICTIM, "reader", "rogue", "late")
    hub.servers[0].start()
    return hub


@pytest.fixture(scope="module")
def nodes(hub):
    victim = hub.start_node(VICTIM)
    wait_status(victim, "cluster_streams", "only a trusted node may make them")
    started = [hub.start_node("hub"), victim, hub.start_node("reader")]
    wait_joined(*started)
    return started


def test_nodes_jobs_and_traces_work(nodes):
    for job, node in enumerate(nodes[:2], 1):
        trace = do_work(node, job)
        for reader in nodes:
            wait_work_arrived(reader, node, job, trace)
            reader.wait_listed(str(job), "jobs")
            reader.wait_listed(trace, "requests")
            wait_until(lambda: reader.rows("cluster/jobs", "job")[job]["state"] != "running")
    for reader in nodes:
        for node in nodes:
            wait_until(lambda: reader.value(f"nodes/{node.name}/uptime"), "a remote read")
        status = reader.status()
        assert (status["cluster_permissions"], status["cluster_name"]) == ("ok", "unique")
        assert status["cluster_bad_messages"] == 0

    # A feed that was loaded long ago hears what comes.
    worker = job_cgroup(nodes[1].cgroups, 2).work("ready sleep").ready()
    wait_until(lambda: nodes[2].keyed("jobs/2/info")["state"] == "running", "the next run")
    worker.end()
    wait_until(lambda: nodes[2].keyed("jobs/2/info")["state"] == "exited", "its end")


def test_a_member_cannot_forge_or_erase_what_is_anothers(hub, nodes):
    _, victim, reader = nodes
    trace = do_work(victim, 7)
    wait_work_arrived(reader, victim, 7, trace)
    wait_until(lambda: victim.status()["cluster_outbox"] == 0, "the server to have it all")
    span_id = otlp_spans(reader, trace)["work"]["spanId"]
    rogue, listener, trusted = hub.client("rogue"), hub.client("rogue", True), hub.client("hub")
    before = [trusted.request(f"$JS.API.STREAM.INFO.{name}") for name in STREAMS]

    attacks = [(f"profilefs.live.node.{TOKEN}", beat(VICTIM)),
               (f"profilefs.claim.{TOKEN}", beat(VICTIM)),
               ("profilefs.live.node.invented", beat("invented")),
               (f"profilefs.live.job.7.{TOKEN}", share("7", VICTIM)),
               (f"profilefs.jobs.run.7.{TOKEN}.0", share("7", VICTIM)),
               (f"profilefs.jobs.accounts.{TOKEN}.running", {}),
               (f"profilefs.spans.span.{trace}.{span_id}.{TOKEN}", span(trace, span_id, VICTIM)),
               (f"profilefs.spans.span.{trace}.{span_id}", span(trace, span_id, VICTIM)),
               (f"profilefs.spans.trace.{trace}.{TOKEN}", {})]
    for name, info in zip(STREAMS, before):
        attacks += [(f"$JS.API.STREAM.PURGE.{name}", {}),
                    (f"$JS.API.STREAM.MSG.DELETE.{name}", {"seq": info["state"]["last_seq"]}),
                    (f"$JS.API.STREAM.UPDATE.{name}", {**info["config"], "max_msgs": 1}),
                    (f"$JS.API.CONSUMER.CREATE.{name}", {"stream_name": name, "config": {
                        "deliver_subject": f"profilefs.live.node.{TOKEN}"}}),
                    (f"$JS.API.STREAM.DELETE.{name}", b"")]
    attacks.append(("$JS.API.STREAM.CREATE.OWN", {"name": "OWN", "subjects": ["own"], "republish": {
        "src": "own", "dest": f"profilefs.live.node.{TOKEN}"}}))
    for subject, message in attacks:
        for client in (rogue, listener):
            client.publish(subject, message, "_INBOX.unheard")
        # The server itself sends it, as the answer to a request for what the rogue has stored.
        for own, stream in (("live.node.rogue", "LIVE"), ("jobs.run.8.rogue.0", "JOBS")):
            get = f"$JS.API.DIRECT.GET.PROFILEFS_{stream}.profilefs.{own}"
            rogue.publish(f"profilefs.{own}", message)
            for client in (rogue, listener):
                client.publish(get, b"", subject)
        rogue.publish(f"profilefs.ask.{TOKEN}", {"version": 1, "ask": "find"}, subject)
    for client in (rogue, listener):
        assert any("Violation" in words for words in client.flush())

    # On its own subjects, with another's name in the body or the headers.
    rogue.publish(f"profilefs.spans.span.{trace}.{span_id}.rogue", span(trace, span_id, "rogue"))
    rogue.publish(f"profilefs.spans.span.{trace}.{'e' * 16}.rogue", span(trace, "e" * 16, VICTIM))
    rogue.publish("profilefs.jobs.run.7.rogue.0", share("7", VICTIM), headers=(
        f"NATS/1.0 503\r\nNats-Subject: profilefs.jobs.run.7.{TOKEN}.0\r\n"
        "Nats-Time-Stamp: 2100-01-01T00:00:00Z\r\nNats-Msg-Id: 1\r\n\r\n"))
    rogue.publish("profilefs.jobs.run.7.rogue.1", b"", headers="NATS/1.0 503\r\n\r\nspoilt\r\n\r\n")
    rogue.publish("profilefs.jobs.run.7.rogue.2", b"",
                  headers="NATS/1.0\r\nNats-Rollup: all\r\n\r\n")
    rogue.publish("profilefs.jobs.name.7", b"erased", headers="NATS/1.0 404\r\n\r\n")
    rogue.publish(f"profilefs.spans.trace.{trace}.rogue", b"erased")
    rogue.flush()
    assert "error" not in rogue.request("profilefs.live.node.rogue", beat("rogue"))

    # One reader heard it all as it came, and the other has only what the streams kept.
    for node in (reader, hub.start_node("late")):
        wait_joined(node)
        node.wait_listed("7", "jobs")
        node.wait_listed(trace, "requests")
        wait_until(lambda: [(row["node"], row["container"]) for row in node.table("jobs/7/members")]
                   == [(VICTIM, "slurm-7")], "the job to be as it was")
        wait_until(lambda: {(row["node"], row["name"]) for row in
                            node.table(f"requests/{trace}/spans")} ==
                   {(VICTIM, "work"), ("rogue", "forged")}, "the span to stand beside the rogue's")
        wait_until(lambda: node.rows("cluster/members", "node")["rogue"]["memory_mb"] == 7)
        assert node.rows("cluster/members", "node")[VICTIM]["memory_mb"] != 7
        assert "invented" not in node.list("nodes")
    assert victim.status()["cluster_name"] == "unique"
    for name, info in zip(STREAMS, before):
        now = trusted.request(f"$JS.API.STREAM.INFO.{name}")
        assert (now["config"], now["created"]) == (info["config"], info["created"])
        assert now["state"]["consumer_count"] == 0
    assert sorted(trusted.request("$JS.API.STREAM.NAMES")["streams"]) == sorted(STREAMS)


def test_a_member_hears_no_question_or_answer_of_others(hub, nodes):
    clients = hub.client("rogue"), hub.client("rogue", listener=True)
    for client in clients:
        for subject in (">", "profilefs.>", "profilefs.asked.>", f"profilefs.ask.{TOKEN}",
                        "_INBOX.>", "_R_.>"):
            client.subscribe(subject)
        client.flush()
    for reader in (nodes[0], nodes[2]):
        wait_until(lambda: reader.value(f"nodes/{VICTIM}/uptime"), "a remote read")
    assert [words for client in clients for words in client.flush() if "MSG" in words[0]] == []


def test_anothers_login_is_refused_with_the_cause(hub, nodes):
    impostor = hub.start_node("invented", login="rogue")
    wait_status(impostor, "cluster_permissions", "may not use the subjects of node invented")
    assert "invented" not in nodes[2].list("nodes")


def test_a_node_is_added_and_another_removed(hub, nodes):
    hub.accounts("add", "new")
    hub.accounts("remove", "reader")
    hub.servers[0].kill()
    hub.servers[0].start()
    new = hub.start_node("new")
    wait_joined(*nodes[:2], new)
    wait_status(nodes[2], "cluster", "wrong or missing credentials")


def test_three_servers(bed):
    hub = Hub(bed, 3)
    hub.accounts("trust", "hub")
    hub.accounts("add", "a", "b")
    server_trio(bed, hub.servers)
    nodes = [hub.start_node("hub")]
    # Each on a server of its own, so that questions and answers cross the routes.
    for name, server in zip("ab", hub.servers):
        nodes.append(start_node(bed, name, server.url,
                                f"{hub.logins[name]}cluster-tls-ca = {hub.certificate}\n"))
    wait_joined(*nodes)
    _, a, b = nodes
    wait_work_arrived(b, a, 1, do_work(a, 1))
    for reader in nodes:
        for node in nodes:
            wait_until(lambda: reader.value(f"nodes/{node.name}/uptime"), "a remote read")


def test_a_released_cluster_is_upgraded_and_keeps_its_jobs(bed):
    server = Server(bed).start()
    old = start_node(bed, "old", server.url, program=released_program())
    new = start_node(bed, "new", server.url)
    wait_joined(old, new)
    wait_work_arrived(new, old, 1, do_work(old, 1))
    do_work(new, 2)
    wait_until(lambda: old.table("jobs/2/members") and old.value("nodes/new/uptime") and
               new.value("nodes/old/uptime"), "the two releases to read each other")
    wait_until(lambda: old.status()["cluster_outbox"] == 0, "the server to have the first job")
    server.process.terminate()
    server.process.wait(30)
    do_work(old, 3)
    old.stop()

    hub = Hub(bed)
    hub.accounts("add", "old", "reader")
    store = hub.servers[0].folder / "jetstream"
    store.mkdir()
    (server.folder / "jetstream/$G").rename(store / "profilefs")
    hub.servers[0].start()
    reader = hub.start_node("reader")
    wait_joined(reader)
    wait_until(lambda: reader.table("jobs/1/members")[0]["node"] == "old", "the job in the stream")
    hub.start_node("old", state_dir=old.state_dir)
    wait_until(lambda: reader.table("jobs/3/members")[0]["node"] == "old", "the job in the outbox")


@pytest.mark.tsan
def test_tls_connections_break_under_traffic(bed):
    hub = Hub(bed)
    hub.accounts("trust", "a", "b")
    server = hub.servers[0].start()
    a, b = nodes = [hub.start_node(name) for name in "ab"]
    for _ in range(3):
        wait_joined(*nodes)
        for _ in range(50):
            with Span(a, "traffic"), Span(b, "traffic"):
                pass
        wait_until(lambda: a.read("nodes/b/profile.json"), "a remote read")
        b.reload()
        server.kill()
        server.start()


@pytest.mark.parametrize("words, cause", [
    (["add", "a b"], "not a node's name"), (["add", ""], "not a node's name"),
    (["remove", "other"], "no such node"), (["remove", "only"], "the last node"),
    (["add"], "Usage"), (["rename", "only"], "Usage")])
def test_bad_account_commands_change_nothing(bed, words, cause):
    hub = Hub(bed)
    hub.accounts("add", "only")
    files = {path: path.read_bytes() for path in hub.etc.glob("profilefs-*")}
    refusal = run(SOURCE / "packaging/profilefs-accounts", "--dir", hub.etc, *words, check=False)
    assert refusal.returncode and cause in refusal.stderr and not refusal.stdout
    assert files == {path: path.read_bytes() for path in hub.etc.glob("profilefs-*")}
    assert not any(path.stat().st_mode & 0o007 for path in files)
