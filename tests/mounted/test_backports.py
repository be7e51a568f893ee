"""Kernels that keep things elsewhere than upstream's do, simulated by editing the kernel's BTF."""

import struct
from pathlib import Path

import pytest

from harness import CPUS, FEW_WINDOWS, Unavailable, need_program, run, wait_until
from harness.mounts import detach
from scheduling import favoured, traced

pytestmark = pytest.mark.root

BTF = Path("/sys/kernel/btf/vmlinux")
STRUCT = 4
# By kind, the bytes that follow a type's header: so many, and so many more for each member.
TAILS = {1: (4, 0), 3: (12, 0), 4: (0, 12), 5: (0, 12), 6: (0, 8), 13: (0, 8), 14: (4, 0),
         15: (0, 12), 17: (4, 0), 19: (0, 12)}


def kernels_btf():
    if not BTF.exists():
        raise Unavailable("the kernel has no BTF")
    return bytearray(BTF.read_bytes())


def members_of(btf, *wanted):
    """For each structure, where in the BTF each member's name, type and bit offset are."""
    header, types, length, strings = struct.unpack_from("4I", btf, 4)

    def word_at(place, mask=0xffffffff):
        return struct.unpack_from("I", btf, place)[0] & mask

    def name_at(place):
        start = header + strings + word_at(place)
        return btf[start:btf.index(0, start)].decode()

    def members_at(start):
        """Those of unnamed structures and unions within it too."""
        members = {}
        for member in range(start + 12, start + 12 + 12 * word_at(start + 4, 0xffff), 12):
            inner = starts[word_at(member + 4) - 1]
            members.update({name_at(member): member} if word_at(member) else members_at(inner))
        return members

    starts, found, place = [], {}, header + types
    while place < header + types + length:
        starts.append(place)
        kind = word_at(place + 4) >> 24 & 31
        if kind == STRUCT and name_at(place) in wanted:
            found[name_at(place)] = place
        fixed, each = TAILS.get(kind, (0, 0))
        place += 12 + fixed + each * word_at(place + 4, 0xffff)
    return [members_at(found[name]) if name in found else {} for name in wanted]


def with_the_cpu_in_task_struct():
    """As on RHEL 9: task_struct.cpu has the CPU, and thread_info.cpu exists but stays 0."""
    btf = kernels_btf()
    task, info = members_of(btf, "task_struct", "thread_info")
    if "cpu" not in task:  # a member that the tracer never reads makes way for it
        btf[task["ptrace"]:task["ptrace"] + 12] = btf[info["cpu"]:info["cpu"] + 12]
        struct.pack_into("I", btf, info["cpu"] + 8, 32)  # the unused half of the flags
    return btf


def with_names_changed(changes):
    """Each structure's members get new names, which are added to the strings at the BTF's end."""
    btf = kernels_btf()
    for members, names in zip(members_of(btf, *changes), changes.values()):
        for old in set(names) & set(members):
            (length,) = struct.unpack_from("I", btf, 20)
            struct.pack_into("I", btf, members[old], length)
            struct.pack_into("I", btf, 20, length + len(names[old]) + 1)
            btf += names[old].encode() + b"\0"
    return btf


def daemon_with_btf(bed, btf, check=traced, **options):
    """Only its own mount namespace sees that BTF. Its mount comes out through a shared folder."""
    shared, edited = bed.folder(), bed.folder() / "vmlinux"
    edited.write_bytes(btf)
    run("mount", "--bind", shared, shared)
    bed.defer(detach, shared)
    run("mount", "--make-private", shared)
    run("mount", "--make-shared", shared)
    script = f'mount --make-rprivate /sys && mount --bind "$0" {BTF} && exec "$@"'
    return check(bed.daemon(mount=shared / "profile", **options, prefix=[
        need_program("unshare"), "--mount", "--propagation=unchanged", "sh", "-c", script, edited]))


@pytest.mark.alone
@pytest.mark.skipif(len(CPUS) < 2 or CPUS[0] != 0, reason="needs CPU 0 and another")
def test_blame_is_right_where_thread_info_has_no_cpu(bed, cgroups):
    daemon = daemon_with_btf(bed, with_the_cpu_in_task_struct())
    favoured(cgroups).child("bystander").work("ready spin", cpus=0).ready()
    for name in ("victim", "hog", "hog2"):
        cgroups.child(name).work("ready spin", cpus=CPUS[-1]).ready()

    def delays():
        rows = daemon.rows("containers/victim/neighbors", "name")
        return sum(row["delay_ms"] for row in rows.values()) > 600 and rows

    rows = wait_until(delays, "the victim to wait", timeout=FEW_WINDOWS)
    assert {"hog", "hog2"} <= set(rows), rows
    # The victim joins its cgroup before it is pinned, so it may really wait a turn on CPU 0.
    assert "bystander" not in rows or rows["bystander"]["delay_ms"] < 30, rows


def test_the_tracer_loads_on_an_older_and_leaner_kernel(bed):
    """Before Linux 5.19, and without CONFIG_SCHED_INFO, io_uring, AIO and the v1 freezer."""
    def gone(*names):
        return {name: f"no_{name}" for name in names}

    daemon_with_btf(bed, with_names_changed({
        "cfs_rq": {**gone("throttled_clock_self", "throttled_clock_self_time"),
                   "throttled_clock_pelt": "throttled_clock_task",
                   "throttled_clock_pelt_time": "throttled_clock_task_time"},
        "sched_info": gone("pcount", "run_delay", "last_arrival", "last_queued"),
        "task_struct": gone("io_uring"),
        "io_kiocb": gone("file", "opcode", "ctx", "task", "tctx", "work"),
        "io_ring_ctx": gone("cq_wait", "work_llist", "work_list"),
        "mm_struct": gone("ioctx_table"),
        "io_uring_task": gone("registered_rings", "task_list"),
        "io_worker": gone("cur_work"),
        "kioctx": gone("user_id", "active_reqs"),
        "freezer": gone("state"),
    }))
