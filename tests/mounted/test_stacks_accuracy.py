"""The times of stacks, against what the program does, perf record, cpu_stat and blocked."""

import re
import signal

import pytest

from harness import CPUS, need_program, run, wait_until, workload
from harness.services import App, Client
from harness.stacks import Folded, Sampling, dynamic_callers, listed

pytestmark = pytest.mark.alone

SHARES = {"sixty": 0.6, "thirty": 0.3, "ten": 0.1}


@pytest.fixture(scope="module")
def daemon(module_bed):
    return module_bed.daemon()


def test_three_functions_get_their_shares_as_with_perf(bed, module_bed, daemon):
    place = listed(module_bed.cgroups.child("shares"), daemon)
    process = place.spawn(dynamic_callers(), "shares").ready()
    data = bed.folder() / "perf.data"
    perf = bed.spawn(need_program("perf"), "record", "--quiet", "--no-buildid", "--no-bpf-event",
                     "-e", "cpu-clock", "-F", "499", "--call-graph", "dwarf", "-o", data,
                     "-p", process.pid)
    cpu = Sampling(bed, place.subject, 3).cpu
    perf.send_signal(signal.SIGINT)
    perf.wait()
    place.kill()
    theirs = re.findall(rf" ({'|'.join(SHARES)})$", run("perf", "script", "--no-inline", "-F",
                                                        "ip,sym", "-i", data).stdout, re.M)
    for name, share in SHARES.items():
        assert cpu.share(f";shares;{name};") == pytest.approx(share, abs=0.05)
        assert cpu.share(f";{name};") == pytest.approx(theirs.count(name) / len(theirs), abs=0.05)


def test_the_sums_are_those_of_cpu_stat_and_blocked(module_bed, daemon):
    """Short waits and long, for locks, a peer, a child, timers, the CPU and a quota."""
    place = listed(module_bed.cgroups.child("mixed"), daemon)
    server = App(module_bed.cgroups.child("server"))
    place.set_quota(0.7)
    place.spawn(workload("callers"), "contend", "stuck", "nap", "nap", "pool").ready()
    place.spawn("sh", "-c", "while sleep 0.1; do :; done")
    client = Client(place, server.url(sleep=20), connections=2)
    wait_until(client.times_ms, "an answer")

    def totals():
        rows = daemon.rows("containers/mixed/blocked", "state")
        used = daemon.keyed("containers/mixed/cpu_stat")
        return {"cpu": used["usage_us"],
                **{state: 1000 * (row["total_ms"] or 0) for state, row in rows.items()}}

    # The mutex that is never unlocked counts as `lock` there only after half a second.
    wait_until(lambda: totals()["lock"] > 1e6)
    folder = place.subject / "stacks/until-read"
    with open(folder / "cpu.folded") as cpu, open(folder / "blocked.folded") as blocked:
        before = totals()
        wait_until(lambda: totals()["cpu"] > before["cpu"] + 2e6, interval=0.2)
        after = totals()
        blocked, cpu = map(Folded, (blocked.read(), cpu.read()))
    place.kill()
    server.cgroup.kill()
    rises = {state: after[state] - before[state] for state in after}
    print(rises, cpu.us(), {state: blocked.us(rf"\[{state}[^;]*\]$") for state in rises})
    assert cpu.us() == pytest.approx(rises.pop("cpu"), rel=0.1)
    assert blocked.us() == pytest.approx(
        sum(us for state, us in rises.items() if state not in ("running", "idle")), rel=0.1)
    for state in "lock", "sleep", "child", "network server", "throttled":
        assert blocked.us(rf";\[{state}\]$") == pytest.approx(rises[state.split()[0]], rel=0.1)


def test_the_callers_of_a_contended_mutex_lead_and_an_idle_pool_is_absent(module_bed, daemon):
    if len(CPUS) < 2:
        pytest.skip("threads contend only with two CPUs")
    place = listed(module_bed.cgroups.child("locks"), daemon)
    place.spawn(workload("callers"), "contend", "pool").ready()
    blocked = Sampling(module_bed, place.subject).blocked
    waiter = r";run_job;(deposit|withdraw);pthread_mutex_lock;.*\[lock\]$"
    assert re.search(waiter, next(iter(blocked))) and not blocked.us("await_work")
    assert blocked.share(waiter, of=r"\[lock\]$") > 0.95

    def finding():
        return daemon.rows("containers/locks/diagnosis", "rule")["lock_contention"]
    message = wait_until(finding)["message"]
    assert message.endswith("; stacks/10/blocked.folded shows which code waits")
    place.kill()
