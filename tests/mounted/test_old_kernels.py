"""What Linux 5.14 can run, and what happens where a kernel lacks something."""

import re

import pytest

from harness import BUILD, Unavailable, wait_until
from harness.bpf_objects import ARITHMETIC, CALL, LOAD, BpfObject
from harness.load import Cost
from harness.services import own_port
from harness.stacks import Sampling
from scheduling import at_rest
from test_backports import daemon_with_btf, kernels_btf
from test_responses import Talker

# Before one is added, find out that tracing programs had it in Linux 5.14.
HELPERS = {
    1: "map_lookup_elem", 2: "map_update_elem", 3: "map_delete_elem", 5: "ktime_get_ns",
    7: "get_prandom_u32", 8: "get_smp_processor_id", 14: "get_current_pid_tgid",
    25: "perf_event_output", 35: "get_current_task", 67: "get_stack", 87: "map_push_elem",
    88: "map_pop_elem", 107: "sk_storage_get", 112: "probe_read_user", 113: "probe_read_kernel",
    114: "probe_read_user_str", 115: "probe_read_kernel_str", 118: "jiffies64",
    125: "ktime_get_boot_ns", 127: "seq_write", 130: "ringbuf_output", 131: "ringbuf_reserve",
    132: "ringbuf_submit", 134: "ringbuf_query", 137: "skc_to_tcp_sock", 141: "get_task_stack",
    158: "get_current_task_btf", 162: "sock_from_file", 164: "for_each_map_elem",
}
MAP_KINDS = {1: "hash", 2: "array", 4: "perf_event_array", 6: "percpu_array", 9: "lru_hash",
             23: "stack", 24: "sk_storage", 27: "ringbuf"}
EVENTS = """
    block_bio_complete block_bio_queue block_rq_complete cgroup_attach_task cgroup_mkdir
    cgroup_rmdir cgroup_transfer_tasks hrtimer_expire_entry inet_sock_set_state io_uring_complete
    irq_work_entry mark_victim mm_filemap_add_to_page_cache mm_filemap_delete_from_page_cache
    mm_page_alloc sched_migrate_task sched_process_exit sched_switch sched_wakeup sched_wakeup_new
    sched_waking signal_generate task_rename tcp_probe tcp_rcv_space_adjust
    writeback_mark_inode_dirty""".split()
SECTIONS = {".text", "raw_tp", "syscall", "perf_event", "iter/task", "iter/task_file",
            *(f"{kind}/{event}" for kind in ("tp_btf", "raw_tp") for event in EVENTS)}
OBJECTS = ("sched_old", "sockets_old", "stacks_old", "queues_old", "disk", "space", "peaks", "oom")
SOURCES = ("bpf", "sockets", "disk_waits", "disk_space", "oom_trace", "memory_peaks", "stacks")


def later_need_of(instruction):
    """A helper, or what has been added to the instruction set since."""
    code, kind, mode = instruction.code, instruction.code & 7, instruction.code >> 5
    if code == CALL and instruction.source == 0 and instruction.value not in HELPERS:
        return f"helper {instruction.value}"
    if ((kind in ARITHMETIC and instruction.offset) or (kind == LOAD and mode != 3)
            or code in (0xd7, 0x06, 0xe5) or (kind == 3 and instruction.value > 0xff)):
        return f"instruction {code:#x}"
    return None


def later_needs(path):
    """All that an object uses beyond the lists above."""
    built = BpfObject(path)
    return {*(built.sections - SECTIONS), *built.kernel_functions,
            *(later_need_of(each) for code in built.functions.values() for each in code),
            *(f"map kind {each['type']}" for each in built.maps.values()
              if each["type"] not in MAP_KINDS),
            *(f"unwritten stack in {name}" for name in built.functions
              if built.reads_unwritten_stack(name))} - {None}


def test_the_programs_for_old_kernels_use_only_what_5_14_has():
    built = {path.name.removesuffix(".bpf.o"): path for path in BUILD.glob("generated/*.bpf.o")}
    if not built or b"irq_work_entry" not in built["stacks"].read_bytes():
        raise Unavailable("the lists are for a build with BPF, on x86-64")
    assert {name for name in built if f"{name}_old" not in built} - {"counter"} == set(OBJECTS)
    for name in OBJECTS:
        assert later_needs(built[name]) == set(), name
    assert {"helper 175", "helper 181", "bpf_rdonly_cast", "map kind 12",
            "raw_tp/io_uring_task_add"} == later_needs(built["sched"])
    assert "unwritten stack in leaves_padding" in later_needs(built["counter"])


def without(*names):
    """The kernel's BTF, in which these types and members are called otherwise."""
    btf = kernels_btf()
    for name in names:
        btf = btf.replace(b"\0%s\0" % name.encode(), b"\0X%s\0" % name[1:].encode())
    return btf


@pytest.mark.root
def test_the_variant_for_old_kernels_traces(bed, cgroups):
    btf = without("bpf_mem_alloc")
    if b"\0fred_entry_from_user\0" in btf:
        raise Unavailable("with FRED, the registers lie elsewhere than in any old kernel")
    daemon = daemon_with_btf(bed, btf, window=300)
    assert Cost(daemon).maps_named("steps")
    status = daemon.status()
    assert [source for source in SOURCES if not status[source].startswith("on")] == []

    threads = cgroups.child("threads").work("threads 3 burn 0.05 ready sleep")
    for _ in range(3):
        threads.ready()
    daemon.wait_listed("threads")
    kernel = at_rest(threads.pid)
    states = daemon.rows("containers/threads/blocked", "state")
    assert states["running"]["total_ms"] == pytest.approx(kernel.run_ns / 1e6, rel=0.3)
    assert states["sleep"]["total_ms"] > 0

    server, caller = Talker(bed, daemon), Talker(bed, daemon)
    address = "127.0.0.1", own_port(bed)
    server(f"serve(listen({address!r}), ms=10)")
    caller(f"kept = connect({address!r}); result = [ask(kept) for _ in range(5)]")
    assert server.stat(count=5)["mean_us"] >= 9500
    assert caller.row("out", server.name, count=5)["waiting_ms"] >= 45

    cgroups.child("spinner").work("ready spin").ready()
    daemon.wait_listed("spinner")
    assert Sampling(bed, daemon.mount / "containers/spinner").cpu.share("run_steps") > 0.9


@pytest.mark.root
@pytest.mark.parametrize("lacking", [
    {"bpf": "sched_waking", "disk_space": "writeback_mark_inode_dirty"},
    {"sockets": "inet_sock_set_state", "disk_waits": "block_rq_complete",
     "memory_peaks": "mm_page_alloc", "stacks": "irq_work_entry", "oom_trace": None},
], ids=["scheduler", "others"])
def test_a_source_falls_back_alone_and_says_why(bed, cgroups, lacking):
    daemon = daemon_with_btf(bed, without(*(f"btf_trace_{event}" if event else "watermark"
                                            for event in lacking.values())), check=lambda it: it)
    cgroups.child("web").work("ready tick 0.01").ready()
    daemon.wait_listed("web")
    wait_until(lambda: daemon.value("containers/web/latency") > 0)
    if "stacks" in lacking:  # they are loaded when they are read
        with pytest.raises(OSError):
            daemon.read("containers/web/stacks/1/cpu.folded")

    status = daemon.status()
    for source in SOURCES:
        if source in lacking:
            missing = f"trace event {lacking[source]}" if lacking[source] else ".*watermark"
            assert re.match(f"(off|failed): .*: the kernel has no {missing}$", status[source])
        elif "bpf" in lacking and source in ("sockets", "stacks"):
            assert status[source].lower() == "off: it needs bpf"
        else:
            assert status[source].startswith("on"), source
