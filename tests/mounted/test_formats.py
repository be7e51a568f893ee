"""Every file keeps its format, whatever its subject is called."""

import errno
import json
import os
import re
import unicodedata

import pytest
from outputs import Page, samples

from harness import BUILD, CPUS, parse_keyed, parse_table, parse_value, run, wait_until
from scheduling import favoured

pytestmark = pytest.mark.root

# A cgroup's name can hold neither a slash nor a newline.
CGROUP_BYTES = bytes(byte for byte in range(1, 256) if byte not in b"/\n")
MARKUP = b"<img src=x onerror='a'>&amp;\"{a=\"b\"}"

# One process for each name, with that name as its command line too.
NAMED = """
import os, sys, time
with open("/proc/self/comm", "wb") as comm:
    comm.write(os.fsencode(sys.argv[1]))
for part in range(0, 256, 15):
    if os.fork() == 0:
        with open("/proc/self/comm", "wb") as comm:
            comm.write(bytes(range(part + 1, min(part + 16, 256))) or b") R 1 (")
        os.write(1, b"%d\\n" % os.getpid())
        break
time.sleep(1000)
"""


def files_in(directory):
    rows = json.loads(run(BUILD / "tests/tools/list_files").stdout)
    return [row for row in rows if directory in row["directories"]]


def unescape(text):
    return re.sub(rb"\\x([0-9a-f]{2})", lambda found: bytes.fromhex(found[1].decode()),
                  str(text).encode())


def check_format(row, text):
    assert not [c for c in text if c != "\n" and unicodedata.category(c) in ("Cc", "Zl", "Zp")]
    if row["form"] == "value":
        parse_value(text)
    elif row["form"] == "keyed":
        assert set(parse_keyed(text)) <= set(row["keys"]) or not row["keys"]
    elif row["form"] == "table":
        assert text.split("\n")[0].split() == row["columns"]
        parse_table(text)
    elif row["name"] == "profile.json":
        json.loads(text, parse_constant=pytest.fail)
    elif row["name"] == "metrics.prom":
        samples(text)
    elif row["name"] == "report.html":
        elements = Page(text).elements
        assert not {tag for tag, _ in elements} & {"script", "img", "link", "iframe", "a"}
        assert not {name for _, found in elements for name in found} & {"src", "href", "onerror"}
    else:
        assert max(map(len, text.split("\n"))) <= 80


def check_directory(daemon, path, directory):
    for row in files_in(directory):
        try:
            check_format(row, daemon.read_bytes(os.path.join(path, row["name"])).decode())
        except OSError as error:
            assert (error.errno, row["form"]) == (errno.ENODATA, "value"), (path, row["name"])


@pytest.mark.parametrize("no_bpf", [False, True])
def test_every_file_has_its_format(bed, cgroups, no_bpf):
    daemon = bed.daemon(no_bpf=no_bpf)
    task = cgroups.child("a").work("ready tick 0.01").ready()
    cgroups.child("done").work("ready sleep 0.3").ready()
    daemon.wait_empty("done")
    for path, directory in [("", "root"), ("containers/a", "container"), ("node", "node"),
                            (f"tasks/{task.pid}", "task"), ("containers/done", "container"),
                            ("exited/done", "container"), ("cluster", "cluster")]:
        check_directory(daemon, path, directory)


def test_profile_json_is_the_other_files(daemon, cgroups):
    group = cgroups.child("a")
    group.set_memory_limit(64)
    task = group.work("ready sleep").ready()
    profile = json.loads(daemon.read("containers/a/profile.json"))

    left_out = {"history", "events", "summary", "report.html", "profile.json", "perf_stat"}
    assert set(profile) == set(daemon.list("containers/a")) - left_out - {"tasks", "stacks"}
    assert {key: value for key, value in profile["info"].items() if value is not None} \
        == daemon.keyed("containers/a/info")
    assert profile["memory_stat"]["limit_bytes"] == 64 << 20
    assert profile["processor_info"]["cpu_limit"] == "max"
    assert profile["avg_task_time"] is None
    assert [row["pid"] for row in profile["top"]] == [task.pid]

    assert daemon.keyed("containers/a/perf_stat")
    assert json.loads(daemon.read("containers/a/profile.json"))["perf_stat"]["window_ms"] > 0


def test_any_byte_in_a_cgroup_name_is_harmless(daemon, cgroups):
    raw = {CGROUP_BYTES[at:at + 51] for at in range(0, len(CGROUP_BYTES), 51)}
    raw |= {MARKUP, b" a b ", "\u6f22\u202e\u2028".encode()}
    for name in raw:
        cgroups.child(os.fsdecode(name)).work("ready sleep").ready()
    wait_until(lambda: len(daemon.list("containers")) == len(raw), "all to be listed")

    names = daemon.list("containers")
    assert set(map(unescape, names)) == raw
    assert sorted(row["name"] for row in daemon.table("top")) == names
    assert sorted(labels["container"] for metric, labels, _ in samples(daemon.read("metrics.prom"))
                  if metric == "profilefs_info") == names
    check_directory(daemon, "", "root")
    for name in names:
        path = f"containers/{name}"
        check_directory(daemon, path, "container")
        assert unescape(daemon.keyed(f"{path}/info")["cgroup"]).endswith(b"/" + unescape(name))
        assert json.loads(daemon.read(f"{path}/profile.json"))["info"]["name"] == name
        assert name in Page(daemon.read(f"{path}/report.html")).texts


def test_any_byte_in_a_process_name_is_harmless(daemon, cgroups):
    title = b"</td>\n\xff\\ \"<img>"
    parent = cgroups.child("a").spawn("/usr/bin/python3", "-c", NAMED, title, bytes(range(1, 256)))
    pids = [parent.pid, *(int(parent.read_line()) for _ in range(0, 256, 15))]

    top = daemon.rows("containers/a/top", "pid")
    for pid in pids:
        with open(f"/proc/{pid}/comm", "rb") as comm:
            name = comm.read()[:-1]
        assert unescape(top[pid]["command"]) == name
        assert unescape(daemon.keyed(f"tasks/{pid}/info")["name"]) == name
        assert unescape(daemon.table(f"tasks/{pid}/threads")[0]["command"]) == name
    assert unescape(daemon.keyed(f"tasks/{parent.pid}/info")["command"]) \
        .endswith(title + b" " + bytes(range(1, 256)))
    check_directory(daemon, "containers/a", "container")
    check_directory(daemon, f"tasks/{parent.pid}", "task")
    assert top[parent.pid]["command"] in Page(daemon.read("containers/a/report.html")).texts


def test_a_counter_name_stays_text(daemon, cgroups):
    group = cgroups.child("a")
    group.work("ready sleep").ready()
    name = MARKUP.decode() + "\\"
    run("/bin/tee", daemon.mount / "self/statsd", cgroup=group, input=f"{name}:1|c\n")

    (key,) = daemon.keyed("containers/a/counters")
    assert unescape(key).decode() == name
    assert json.loads(daemon.read("containers/a/profile.json"))["counters"] == {name: 1}
    assert ("profilefs_statsd_total", {"container": "a", "name": name}, 1) \
        in samples(daemon.read("metrics.prom"))
    assert f"{MARKUP.decode()}\\x5c" in Page(daemon.read("containers/a/report.html")).texts
    check_directory(daemon, "containers/a", "container")


def test_a_throttled_container_stands_out(bed):
    """Other tests are noisy neighbours, and must not thin out its share either."""
    rules, cgroups = bed.folder(), favoured(bed.cgroups)
    (rules / "site.ini").write_text("[noisy_neighbor]\nenabled = no\n")
    daemon = bed.daemon(rules=rules)
    cgroups.child("busy").work("ready tick 0.001").ready()
    slow = cgroups.child("slow")
    slow.set_quota(0.02)
    slow.work("ready spin", cpus=CPUS[0]).ready()

    def top_puts_it_first():
        first, second = daemon.table("top")
        assert (first["name"], first["diagnosis"]) == ("slow", "cpu_throttled")
        return first["severity"] > second["severity"]

    def summary_says_why():
        summary = daemon.read("containers/slow/summary")
        assert re.search(r"^cpu .* limit 2.0% +[▁-█]{2,} max ", summary, re.M)
        assert re.search(r"time went.*\n  throttled +█{13,} ", summary)
        assert re.search(r"^Diagnosis\n  [01]\.\d\d cpu_throttled: ", summary, re.M)
        return len(summary.splitlines()) <= 24

    def page_plots_it():
        page = Page(daemon.read("containers/slow/report.html"))
        plots = {found["aria-label"] for tag, found in page.elements if tag == "svg"}
        assert plots - {"disk"} == {"where the time went", "blocked", "cpu", "throttled",
                                    "latency", "queue", "memory", "waits for a CPU, by length"}
        return "cpu_throttled" in page.texts

    for condition in top_puts_it_first, summary_says_why, page_plots_it:
        wait_until(condition, interval=0.2)
