"""Faults at known times are still there after their containers, and the daemon, have gone."""

import json
import re
import signal
import time
from types import SimpleNamespace

import pytest

from harness import NOBODY, parse_keyed, parse_table, run, wait_until
from harness.clocks import Clocks
from harness.past import at, is_absent, recorded
from harness.runs import seconds
from harness.services import App, Client, Nginx
from harness.stores import HOUR, open_store
from harness.tenants import as_user, with_procfs
from scheduling import CPU

pytestmark = [pytest.mark.root, pytest.mark.alone, pytest.mark.asan]

WEB = "lxc.payload.web"


def plant(daemon, name, rule, culprit=""):
    """Waits for a window that has the finding at both ends. Gives a time in it, and the finding."""
    def live():
        first = daemon.table(f"containers/{name}/diagnosis")[0]
        assert first["rule"] == rule and culprit in first["message"], first
        return first

    def lasted():
        live()
        recorded(daemon)
        live()
        when = recorded(daemon)
        return SimpleNamespace(name=name, when=when, finding=live(), culprit=culprit)

    return wait_until(lasted, f"{rule} in {name}", timeout=30)


@pytest.fixture(scope="module")
def site(module_bed):
    cgroups, clocks = module_bed.cgroups, Clocks(module_bed)
    daemon = module_bed.daemon(**clocks.options)
    faults = {}

    db, web, user = cgroups.child("db"), cgroups.child(WEB), cgroups.child("user")
    app = App(db)
    Client(user, Nginx(web, upstream=app).url(), pause_ms=20)
    wait_until(lambda: daemon.keyed("containers/web/response_stat")["total_count"] > 50, "requests")
    faults["ok"] = plant(daemon, "web", "ok")
    db.freeze()
    faults["slow_peer"] = plant(daemon, "web", "slow_peer", "frozen in db")
    db.thaw()
    for cgroup in user, web, db:
        cgroup.remove()

    web, capped, hog = cgroups.child(WEB), cgroups.child("capped"), cgroups.child("hog")
    capped.set_quota(0.1)
    spinner = capped.work("name spinner ready spin").ready()
    web.work("ready spin", cpus=CPU).ready()
    hog.work("ready threads 3 spin", cpus=CPU).ready()
    faults["noisy_neighbor"] = plant(daemon, "web", "noisy_neighbor", "hog")
    faults["cpu_throttled"] = plant(daemon, "capped", "cpu_throttled")
    for cgroup in web, capped, hog:
        cgroup.remove()

    greedy = cgroups.child("greedy")
    greedy.set_memory_limit(24)
    victim = greedy.work("name glutton sleep 0.3 touch 500")
    assert victim.wait(60) == -signal.SIGKILL
    finding = wait_until(lambda: daemon.table("exited/greedy/diagnosis")[0], "its last profile")
    greedy.remove()
    # The stop comes in the same window.
    when = seconds(daemon.keyed("exited/greedy/info")["ended"])
    daemon.stop()
    daemon.start()
    when = next(time for time in (when + tenths / 10 for tenths in range(21))
                if not is_absent(daemon, f"{at(time)}/containers/greedy")
                and daemon.keyed(f"{at(time)}/containers/greedy/info")["state"] == "exited")
    faults["oom_killed"] = SimpleNamespace(name="greedy", when=when, finding=finding,
                                           culprit="glutton")
    assert daemon.list("containers") == []
    return SimpleNamespace(bed=module_bed, daemon=daemon, clocks=clocks, faults=faults,
                           spinner=spinner.pid, victim=victim.pid)


def folder(site, rule):
    fault = site.faults[rule]
    return f"{at(fault.when)}/containers/{fault.name}"


RULES = ["ok", "cpu_throttled", "noisy_neighbor", "slow_peer", "oom_killed"]


def check_diagnosis(site, rule):
    fault, daemon = site.faults[rule], site.daemon
    first = daemon.table(f"{folder(site, rule)}/diagnosis")[0]
    assert first["rule"] == fault.finding["rule"] == rule and fault.culprit in first["message"]
    assert first["severity"] == pytest.approx(fault.finding["severity"], abs=0.15)
    assert daemon.rows(f"{at(fault.when)}/top", "name")[fault.name]["diagnosis"] == rule
    assert rule in daemon.read(f"{folder(site, rule)}/summary")
    assert rule in daemon.read(f"{folder(site, rule)}/report.html")
    assert json.loads(daemon.read(f"{folder(site, rule)}/profile.json"))["diagnosis"][0] == first


@pytest.mark.parametrize("rule", RULES)
def test_it_gives_the_diagnosis_that_a_live_read_gave(site, rule):
    check_diagnosis(site, rule)


def test_it_has_the_evidence(site):
    daemon = site.daemon
    assert daemon.table(f"{folder(site, 'noisy_neighbor')}/neighbors")[0]["name"] == "hog"
    assert daemon.keyed(f"{folder(site, 'slow_peer')}/slow_peer")["root"] == "db"
    assert ("out", "db") in {(row["direction"], row["name"])
                             for row in daemon.table(f"{folder(site, 'ok')}/peers")}
    assert daemon.table(f"{folder(site, 'oom_killed')}/oom_history")[0]["pid"] == site.victim
    assert daemon.keyed(f"{folder(site, 'oom_killed')}/info")["reason"] == "oom"

    capped, when = folder(site, "cpu_throttled"), site.faults["cpu_throttled"].when
    info = daemon.keyed(f"{capped}/info")
    assert info["window_ms"] == pytest.approx(1000, abs=200)
    assert -1 < seconds(info["time"]) - when < 1.2
    assert daemon.value(f"{capped}/cpu_percent") == pytest.approx(10, abs=3)
    assert daemon.keyed(f"{capped}/processor_info")["cpu_limit"] == 0.1
    assert daemon.rows(f"{capped}/blocked", "state")["throttled"]["recent_ms"] > 600
    assert [(row["pid"], row["command"]) for row in daemon.table(f"{capped}/top")] == [
        (site.spinner, "spinner")]
    assert daemon.rows(f"{capped}/whatif", "without")["throttled"]["speedup"] > 3
    assert "capped" in daemon.read(f"{at(when)}/node/summary")

    last = daemon.table(f"{capped}/history")[-1]
    assert abs(seconds(last["time"]) - when) < 2.2
    assert last["diagnosis"] == "cpu_throttled" and last["severity"] > 0.5
    assert daemon.table(f"{folder(site, 'ok')}/history")[-1]["diagnosis"] == "ok"


def test_it_has_what_was_recorded_and_no_more(site):
    daemon, moment = site.daemon, at(site.faults["ok"].when)
    assert daemon.list("at") == []
    assert daemon.list(moment) == ["containers", "node", "nodes", "top"]
    assert daemon.list(f"{moment}/containers") == ["db", "user", "web"]
    assert daemon.list(f"{moment}/node/containers") == ["db", "user", "web"]
    names = daemon.list(f"{moment}/containers/web")
    assert set(names) >= {
        "latency", "queue_size", "memory_mb", "cpu_percent", "uptime", "restarts", "response_time",
        "info", "cpu_stat", "memory_stat", "latency_stat", "response_stat", "net_stat", "blocked",
        "neighbors", "disk_neighbors", "peers", "diagnosis", "top"}
    for name in names:
        assert daemon.read(f"{moment}/containers/web/{name}")
    for path in ("containers/hog", "containers/web/tasks", "containers/web/storage_info",
                 "containers/web/latency_histogram", "status", "at", "self", "metrics.prom"):
        assert is_absent(daemon, f"{moment}/{path}"), path
    run("tar", "-cf", site.bed.folder() / "then.tar", "-C", daemon.mount / moment, ".")


def test_a_container_sees_its_own_past_and_is_told_of_no_other(site):
    web = site.bed.cgroups.child(WEB)
    mount = site.daemon.mount

    def inside(*command, **options):
        return run(*command, cgroup=web, **options)

    try:
        for rule, other in ("noisy_neighbor", "hog"), ("slow_peer", "db"):
            moment, own = mount / at(site.faults[rule].when), mount / folder(site, rule)
            assert inside("ls", moment / "containers").stdout.split() == ["web"]
            assert "No such file" in inside("ls", moment / "containers" / other, check=False).stderr
            first = parse_table(inside("cat", own / "diagnosis").stdout)[0]
            assert first["rule"] == rule and "(other)" in first["message"]
            seen = inside("sh", "-c", f"cat {own}/* {moment}/top {moment}/node/*",
                          check=False).stdout
            assert rule in seen and not re.findall(rf"\b({other}|capped|frozen in)\b", seen)
            assert "diagnosis" not in inside("ls", moment / "node/").stdout.split()
    finally:
        web.remove()


def test_a_later_container_with_its_name_does_not(site):
    heir = site.bed.cgroups.child("lxc.payload.capped")
    try:
        heir.work("ready sleep").ready()
        site.daemon.wait_listed("capped")
        moment = site.daemon.mount / at(site.faults["cpu_throttled"].when)
        assert run("ls", moment / "containers", cgroup=heir).stdout == ""
        assert run("cat", moment / "containers/capped/info", cgroup=heir, check=False).returncode
    finally:
        heir.remove()


def test_a_user_of_the_host_is_told_the_names(site):
    for rule in "noisy_neighbor", "slow_peer":
        path = site.daemon.mount / folder(site, rule) / "diagnosis"
        assert site.faults[rule].culprit in run("cat", path, user=NOBODY).stdout
    chain = parse_keyed(run("cat", path.with_name("slow_peer"), user=NOBODY).stdout)
    assert chain["root"] == "db" and "message" not in chain


def test_hidepid_keeps_past_processes_from_other_users(site):
    paths = [site.daemon.mount / folder(site, "cpu_throttled") / name
             for name in ("top", "summary")]
    paths += [site.daemon.mount / folder(site, "oom_killed") / name
              for name in ("diagnosis", "oom_history", "profile.json", "report.html")]
    for options, hidden in ("hidepid=0", False), ("hidepid=2", True):
        seen = run(*with_procfs(options), *as_user(NOBODY), "cat", *paths).stdout
        assert "oom_killed" in seen and "cpu_throttled" in seen
        assert ("glutton" not in seen) == ("spinner" not in seen) == hidden


def test_an_hour_later_the_windows_of_each_incident_are_still_there(site):
    daemon = site.daemon
    before = {rule: daemon.read(f"{folder(site, rule)}/blocked") for rule in RULES}
    daemon.stop()
    ended = time.time()
    site.clocks.set(wall=2 * HOUR, boot=2 * HOUR)
    daemon.options["no_bpf"] = True
    daemon.start()
    recorded(daemon, site.clocks.time)
    recorded(daemon, site.clocks.time)
    daemon.stop()
    with open_store(daemon.state_dir) as store:
        written = dict(store.sql("SELECT collection, min(written) FROM records GROUP BY 1"))
    assert "minutes" in written and written["windows"] > ended + HOUR

    daemon.start()
    for rule in RULES:
        check_diagnosis(site, rule)
        assert daemon.read(f"{folder(site, rule)}/blocked") == before[rule]
    ago = round(site.clocks.time() - site.faults["cpu_throttled"].when)
    assert "capped" in daemon.list(f"at/{ago}s-ago/containers")
