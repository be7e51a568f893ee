"""Whole stacks with the right names, from real programs, and in every format."""

import gzip
import os
import re
import shutil
import subprocess
import xml.etree.ElementTree as ElementTree
from pathlib import Path

import pytest

from harness import BUILD, NOBODY, Unavailable, need_program, run, wait_until, workload
from harness.services import App, Client, Postgres, Redis, command_for
from harness.stacks import Folded, Sampling, compiled, dynamic_callers, listed
from harness.unpacked import CACHE

THREAD = r"^callers;(?:_*clone3?|thread_start);start_thread;run_job;"
FLAME_GRAPH = Path("/usr/share/perl5/Devel/NYTProf/flamegraph.pl")
AWKWARD = r"<script>alert(1)</script>&;]]>\xef\xbf\xbf\xff 7"


@pytest.fixture(scope="module")
def daemon(module_bed):
    return module_bed.daemon()


@pytest.fixture
def place(module_bed, daemon, request):
    """A container of the test's own."""
    cgroup = listed(module_bed.cgroups.child(re.sub(r"\W", "_", request.node.name)[-60:]), daemon)
    yield cgroup
    cgroup.kill()


def sample(place, **options):
    return Sampling(place.bed, place.subject, **options)


def assert_whole(folded, start):
    """A process that has given up its memory, in an exec or an exit, has no stack of its own."""
    assert folded.share(start, of=r"^(?!\[lost|[^;]*;entry_\w+_\[k\];.*(execve|do_exit))") > 0.97


@pytest.mark.guest
def test_stacks_reach_their_start_through_depth_signals_and_the_vdso(place):
    place.spawn(workload("callers"), "deep", "abyss", "signal", "clock", "stuck", "pool").ready()
    sampling = sample(place)
    cpu, blocked = sampling.cpu, sampling.blocked
    assert cpu.share(THREAD + r"deep;(descend;){200}burn\b", of="deep") == 1
    assert cpu.share(THREAD + r"raise_signal;raise;.*;on_signal;burn\b", of="on_signal") == 1
    in_vdso = r"clock_gettime;(clock_gettime|\[vdso)|__kernel_clock_gettime"
    assert cpu.share(THREAD + "read_clock", of=in_vdso) == 1
    assert cpu.us(r"^callers;\[truncated\];(descend;){511}burn\b") > 0
    assert cpu.us(r"\[truncated\]") == cpu.us("(descend;){300}")

    stuck = THREAD + r"wait_for_ever;pthread_mutex_lock;.*;futex_wait\w*_\[k\];.*\[lock\]$"
    seconds = float(re.search(r">([\d.]+) seconds", sampling.svg.read_text())[1])
    assert blocked.us(stuck) == pytest.approx(seconds * 1e6, rel=0.15)
    assert not blocked.us("await_work")


def test_debians_stripped_programs_have_whole_stacks_and_their_peers(module_bed, daemon, place):
    redis, database = Redis(place), Postgres(module_bed.cgroups.child("db"))
    place.spawn("redis-benchmark", "-p", redis.port, "-l", "-c", "2", "-t", "lrange_100",
                stdout=subprocess.DEVNULL)
    app = App(place, database=database)
    client = Client(module_bed.cgroups.child("user"), app.url(spin=5, sql="select pg_sleep(0.02)"))
    wait_until(client.times_ms, "an answer")
    sampling = sample(place)
    assert_whole(sampling.cpu, r"^[^;]+;(_start|[\w.-]+\+0x\w+|_*clone3?);")
    assert sampling.cpu.us(r"^redis-server;_start;.*;main;aeMain;.*;readQueryFromClient")
    assert sampling.cpu.us(r"^python3;.*;_PyEval_EvalFrameDefault;")
    assert sampling.blocked.share(r"\[network db\]$", of=r"^python3;.*psycopg.*\[network") > 0.9


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="only x86-64 code is followed")
def test_busybox_has_whole_stacks_with_neither_unwind_rules_nor_frame_pointers(place):
    script = ("f() { case $1 in 0) ;; *) f $(($1 - 1));; esac; }; while :; do f 5; done & "
              "seq 1000000000 | gzip | awk '{ n += length($0) }' & while sleep 0.1; do :; done")
    place.spawn(need_program("busybox"), "sh", "-c", script)
    sampling = sample(place)
    entry = re.search(r"Entry point.*(0x\w+)", run("readelf", "-h", need_program("busybox")).stdout)
    for folded in sampling.cpu, sampling.blocked:
        assert_whole(folded, rf"^\w+;busybox\+{entry[1]};")


def test_a_stripped_function_is_its_file_and_offset_until_its_debug_file_is_found(place):
    """In a root of its own, where the host has neither file."""
    root = place.bed.folder()
    notes = run("readelf", "--notes", workload("callers")).stdout
    build_id = re.search(r"Build ID: (\w+)", notes)[1]
    debug = root / f"usr/lib/debug/.build-id/{build_id[:2]}/{build_id[2:]}.debug"
    debug.parent.mkdir(parents=True)
    run("strip", "-o", root / "callers", workload("callers"))
    run("objcopy", "--only-keep-debug", dynamic_callers(), debug)  # another build's
    place.spawn(need_program("chroot"), root, "/callers", "shares").ready()

    symbols = run("nm", workload("callers")).stdout
    offsets = [int(re.search(rf"(\w+) T {name}\n", symbols)[1], 16)
               for name in ("run_job", "shares", "sixty", "burn")]
    cpu = sample(place).cpu
    assert cpu.us(";".join(rf"callers\+{offset:#x}" for offset in offsets))
    assert all(re.fullmatch(r"callers(\+0x\w+)?|.*_\[k\]|\[lost\]", each) for each in cpu.frames())

    run("objcopy", "--only-keep-debug", workload("callers"), debug)
    assert sample(place).cpu.us(THREAD + "shares;sixty;burn")


def test_a_program_that_is_deleted_and_ends_meanwhile_keeps_its_names(place):
    program = place.bed.folder() / "callers"
    shutil.copy(dynamic_callers(), program)
    process = place.spawn(program, "shares", "stuck", "nap").ready()
    program.unlink()
    shutil.copy(need_program("true"), program)
    folder = place.subject / f"tasks/{process.pid}/stacks/until-read"
    with open(folder / "cpu.folded") as cpu, open(folder / "blocked.folded") as blocked:
        used_us = place.cpu_usage_us()
        wait_until(lambda: place.cpu_usage_us() > used_us + 200000, "it to run")
        process.end()
        assert Folded(cpu.read()).share(";run_job;shares;(sixty|thirty|ten);burn") > 0.8
        assert Folded(blocked.read()).us(r";run_job;wait_for_ever;.*\[lock\]$") > 200000


def test_a_new_program_at_an_old_path_never_gets_the_old_names(place):
    """Each run is short, and the file is written anew, in the same inode, right after it."""
    folder = place.bed.folder()
    run("objcopy", "--redefine-sym=deep=other", "--redefine-sym=sprawl=tangle", workload("callers"),
        folder / "second")
    turns = (f"for i in 1 2 3 4 5; do cp {workload('callers')} {folder}/x; {folder}/x deep for=60; "
             f"cp {folder}/second {folder}/x; {folder}/x signal sprawl for=60; done; "
             f"{folder}/x sprawl for=400")
    with open(place.subject / "stacks/until-read/cpu.folded") as source:
        run("sh", "-c", turns, cgroup=place)
        cpu = Folded(source.read())
    assert cpu.us(r"(;deep;|;x\+0x)") and cpu.us(";tangle;") and not cpu.us(";other;|;sprawl;")


def test_names_of_c_plus_plus_are_demangled(place):
    place.spawn(compiled("services/ledger.cc", need_program("g++"), "-O2")).ready()
    ledger = "bank::Ledger<unsigned int>::"
    assert_whole(sample(place).cpu, rf"^ledger;[^[].*;{ledger}operator\(\)(;{ledger}post)?")


def test_go_is_named_even_when_stripped(place):
    environment = {**os.environ, "GOCACHE": str(CACHE / "go"), "CGO_ENABLED": "0"}
    place.spawn(compiled("services/ledger.go", need_program("go"), "build", "-ldflags=-s -w",
                         env=environment)).ready()
    cpu = sample(place).cpu
    assert cpu.share(r"^ledger;runtime.goexit;runtime.main;main.main;main.settle") > 0.9
    assert cpu.us(r";main.settle;main.\(\*Ledger\).Post;runtime.map")


def with_own_tmp(place, *command):
    script = 'mount -t tmpfs tmp /tmp && exec "$@"'
    return place.spawn("unshare", "--mount", "--pid", "--fork", "--mount-proc", "sh", "-c", script,
                       "sh", *command, cwd=place.bed.folder())


def test_node_is_named_by_the_map_in_its_own_namespaces(place):
    node, program = command_for("ledger.js")
    shutil.copy(program, copy := place.bed.folder() / "ledger.js")
    with_own_tmp(place, node, "--perf-basic-prof", "--interpreted-frames-native-stack",
                 "--no-turbo-inlining", copy).ready()
    cpu = sample(place).cpu
    assert cpu.share(r"^node;[^[].*;uv_run;.*settle [^;]*;[^;]*post /", of="^node") > 0.7


def test_java_is_named_by_a_map_that_comes_during_the_sampling(place):
    java, *rest = command_for("Ledger.java")
    first = with_own_tmp(place, java, "-XX:+PreserveFramePointer", "-XX:-Inline", *rest).ready()
    pid = run("pgrep", "--parent", first.pid).stdout.strip()
    with open(place.subject / "stacks/until-read/cpu.folded") as source:
        run("nsenter", "--target", pid, "--mount", "--pid", need_program("jcmd"), "1",
            "Compiler.perfmap")
        cpu = Folded(source.read())
    wanted = r"^java;_*clone3?;.*;JavaMain;.*;void Ledger.settle\(long\[\]\);void Ledger.post"
    assert cpu.share(wanted) > 0.7


@pytest.fixture(scope="module")
def awkward(module_bed, daemon):
    cgroup = module_bed.cgroups.child("awkward")
    cgroup.spawn(workload("callers"), "markup", "shares", "stuck", "nap").ready()
    daemon.wait_listed("awkward")
    sampling = Sampling(module_bed, daemon.mount / "containers/awkward")
    cgroup.kill()
    return sampling


def test_pprof_finds_the_same_stacks(awkward):
    assert b"nanoseconds" in gzip.decompress(awkward.pprof.read_bytes())
    for kind, folded in ("cpu", awkward.cpu), ("blocked", awkward.blocked):
        output = run(need_program("go"), "tool", "pprof", "-traces", "-unit=us",
                     f"-sample_index={kind}", awkward.pprof)
        assert output.stderr == ""
        traces = {}
        for trace in re.split(r"-{5,}\+-+\n", output.stdout)[1:-1]:
            us, frames = trace.split(maxsplit=1)
            frames = [frame.strip().replace(";", ":") for frame in frames.splitlines()]
            if float(us.removesuffix("us")) >= 1:
                traces[";".join(reversed(frames)).replace(" 7", "_7")] = float(us[:-2])
        assert traces == pytest.approx(dict(folded), abs=1)


def test_pprof_samples_once_when_given_the_mount(place):
    place.spawn(workload("callers"), "shares").ready()
    output = run(need_program("go"), "tool", "pprof", "-top",
                 place.subject / "stacks/1/profile.pb.gz").stdout
    assert re.search(r"Type: cpu\n(?s:.*)\d+ samples, \d+ lost|lost\nType: cpu", output), output
    assert re.search(r"Duration: 1(\.\d+)?s", output) and " sixty\n" in output


def test_flamegraph_pl_takes_both_folded_files(awkward):
    if not FLAME_GRAPH.exists():
        raise Unavailable("libdevel-nytprof-perl is not installed")
    for name, folded in ("cpu", awkward.cpu), ("blocked", awkward.blocked):
        output = run("perl", FLAME_GRAPH, awkward.folder / f"{name}.folded")
        assert output.stderr == "" and f"all ({folded.us():,} samples" in output.stdout


def test_the_picture_has_every_name_as_text_and_needs_nothing_else(awkward):
    picture = ElementTree.parse(awkward.svg)
    texts = {each.text for each in picture.iterfind(".//{*}text")}
    assert {AWKWARD, "sixty", "wait_for_ever", "[lock]", "[sleep]"} <= texts
    assert len(picture.findall(".//{*}script")) == 1
    assert set(re.findall(r"\w+://[^'\"]+", awkward.svg.read_text())) == {
        "http://www.w3.org/2000/svg", "http://www.w3.org/1999/xhtml"}
    assert AWKWARD.replace(";", ":").replace(" ", "_") in awkward.cpu.frames()


def test_a_container_profiles_itself_and_learns_nothing_else(module_bed, daemon):
    """It is unprivileged, and its program is in no folder of the host's."""
    podman = module_bed.podman()
    neighbor = module_bed.cgroups.child("neighbor")
    neighbor.spawn(workload("callers"), "shares").ready()
    server = App(neighbor)
    options = ["-v", f"{daemon.mount}:/profile:ro", "--user", NOBODY, "--cap-drop=all",
               "--network=host"]
    script = f"wget -q -O- '{server.url(sleep=60000)}' & exec work ready spin"
    arguments = podman.run_arguments("inner", ["sh", "-c", script], ["-d", *options])
    podman(*(word for word in arguments if word != "--network=none"))
    wait_until(lambda: daemon.table("containers/inner/peers"), "the call")

    script = "cd /profile; cat self/stacks/1/cpu.folded self/stacks/1/blocked.folded"
    inside = Folded(podman.exec("inner", "sh", "-c", script).stdout)
    assert inside.us(r"^work;_start;.*;main") and not inside.us(r"_\[k\]|callers|neighbor|ffff")
    assert inside.us(rf"^wget;.*busybox\+0x.*;\[network {server.address}\]$") > 900000
    assert Sampling(module_bed, daemon.mount / "containers/inner").blocked.us(
        r"^wget;.*_\[k\];\[network neighbor\]$") > 900000

    for path, cause in (("containers/neighbor", "No such file"), ("node", "Permission denied"),
                        (f"tasks/{server.process.pid}", "No such file")):
        refused = podman.exec("inner", "cat", f"/profile/{path}/stacks/1/cpu.folded", check=False)
        assert cause in refused.stderr and not refused.stdout
    podman.close()
    neighbor.kill()


def test_profilefs_run_samples_a_whole_command(daemon, place):
    folder = place.bed.folder()
    names = ["cpu.folded", "blocked.folded", "run.svg", "run.pb.gz"]
    script = f"sleep 0.3; for i in 1 2 3 4 5; do {dynamic_callers()} signal for=80; done; exit 3"
    command = [BUILD / "profilefs-run", "--mount", daemon.mount]
    done = run(*command, *(f"--stacks={name}" for name in names), "sh", "-c", script,
               cgroup=place, cwd=folder, check=False)
    assert done.returncode == 3 and done.stderr.endswith("".join(f"Stacks: {n}\n" for n in names))
    cpu, blocked = (Folded((folder / name).read_text()) for name in names[:2])
    assert cpu.share("^callers;.*;run_job;raise_signal;", of=r";burn|;callers\+") == 1
    assert blocked.us(r"^sleep;.*nanosleep.*\[sleep\]$") == pytest.approx(300000, rel=0.1)
    assert blocked.us(r"^sh;.*\[child\]$") > 450000
    assert "on_signal" in (folder / "run.svg").read_text()
    assert b"on_signal" in gzip.decompress((folder / "run.pb.gz").read_bytes())

    for arguments, status, said in (
            (["--stacks=x.png"], 125, "must end in .svg"),
            (["--stacks=no/x.svg"], 125, "cannot write no/x.svg: No such file"),
            (["--stacks=x.svg", f"--mount={folder}"], 0, "profilefs-run: no stacks: ")):
        done = run(*command, *arguments, "true", cgroup=place, cwd=folder, check=False)
        assert done.returncode == status and said in done.stderr
    assert not (folder / "x.svg").exists()
