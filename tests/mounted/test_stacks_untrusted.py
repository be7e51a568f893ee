"""Binaries and perf maps belong to tenants. A bad one costs only its own names."""

import os
import random
import re
import shutil
import signal
import struct
from pathlib import Path

import pytest

from harness import NOBODY, open_files, run, wait_until, workload
from harness.mounts import detach
from harness.stacks import Folded, Sampling, helpers_of, listed

SECTION = struct.Struct("<IIQQQQIIQQ")


def damaged(folder, name, damage):
    """A copy of the program that still runs, since the kernel reads none of its sections."""
    path = folder / name
    shutil.copy(workload("callers"), path)
    listing = run("readelf", "--sections", "--wide", path).stdout
    numbers = {name: int(number) for number, name in re.findall(r"\[ *(\d+)\] (\S+)", listing)}
    with open(path, "r+b") as file:
        table, = struct.unpack("<Q", os.pread(file.fileno(), 8, 40))

        def section(name, **changes):
            at = table + numbers[name] * SECTION.size
            fields = list(SECTION.unpack(os.pread(file.fileno(), SECTION.size, at)))
            fields[4:6] = changes.get("offset", fields[4]), changes.get("size", fields[5])
            os.pwrite(file.fileno(), SECTION.pack(*fields), at)
            return fields[4:6]

        damage(file.fileno(), section)
    return path


def scramble(file, section):
    for name in ".eh_frame", ".shstrtab":
        offset, size = section(name)
        os.pwrite(file, random.Random(1).randbytes(size // 2), offset + size // 2)
    section(".symtab", offset=2 ** 63)


def inflate(file, section):
    """Forty gigabytes of symbols, in a hole."""
    section(".symtab", offset=2 ** 24, size=24 * 2 ** 31)
    os.ftruncate(file, 2 ** 24 + 24 * 2 ** 31)


def test_bad_binaries_cost_only_their_own_names(bed, cgroups, daemon):
    place, folder = listed(cgroups.child("a"), daemon), bed.folder()
    for program in (damaged(folder, "scrambled", scramble), damaged(folder, "huge", inflate),
                    workload("callers")):
        place.spawn(program, "stuck", "nap").ready()
    blocked = Sampling(bed, place.subject).blocked
    assert blocked.us(r"^callers;_*clone3?;.*;wait_for_ever;.*\[lock\]$") > 950000
    for name in "scrambled", "huge":
        assert blocked.us(rf"^{name};.*{name}\+0x\w+;.*\[lock\]$") > 950000
    assert blocked.share(r"\[lost\]") < 0.05


class Compiled:
    """A process in code of no file, and the path of its map in a /tmp of its own."""

    def __init__(self, place, name, tmp):
        self.tmp = tmp
        program = shutil.copy(workload("callers"), place.bed.folder() / name)
        script = f"mount --bind {tmp} /tmp && exec {program} compiled"
        self.process = place.spawn("unshare", "--mount", "sh", "-c", script)
        lines = {self.process.read_line(), self.process.read_line()}
        self.address, = lines - {"ready"}
        self.map = self.tmp / f"perf-{self.process.pid}.map"

    def write(self, name, start=""):
        self.map.write_text(f"{start}{self.address} 10 {name}\n")
        return self.map


def test_a_map_counts_only_if_it_is_sound_and_belongs_to_its_process(bed, cgroups, daemon):
    place = listed(cgroups.child("a"), daemon)
    each = {name: Compiled(place, name, bed.folder()) for name in
            ("sound", "foreign", "older", "link", "fifo", "huge", "endless")}
    folder = bed.folder()
    bed.defer(detach, folder, abort=True)
    server = bed.spawn(workload("null_fs"), folder, 0, "text").ready()
    each["hung"] = Compiled(place, "hung", folder)
    each["sound"].write("right", start=f"{each['sound'].address} 8 replaced\nnonsense\n")
    os.chown(each["foreign"].write("wrong"), NOBODY, NOBODY)
    os.utime(each["older"].write("wrong"), (1e9, 1e9))
    each["link"].write("wrong").rename(each["link"].tmp / "secret")
    each["link"].map.symlink_to("secret")
    os.mkfifo(each["fifo"].map)
    os.truncate(each["huge"].write("wrong"), 2 ** 40)
    os.truncate(each["endless"].write("wrong"), 2 ** 27)

    server.send_signal(signal.SIGSTOP)
    bed.defer(server.send_signal, signal.SIGCONT)

    cpu = Sampling(bed, place.subject).cpu
    assert cpu.share(r";run_job;run_compiled;right", of="^sound") == 1
    for name in set(each) - {"sound"}:
        assert cpu.share(r";run_job;run_compiled;\[anonymous\]", of=f"^{name};") == 1


def test_a_parser_has_nothing_and_one_that_hangs_holds_up_no_other(bed, cgroups, daemon):
    place = listed(cgroups.child("a"), daemon)
    program = shutil.copy(workload("callers"), bed.folder() / "slow")
    place.spawn(program, "nap").ready()
    with open(place.subject / "stacks/until-read/cpu.folded") as source:
        def is_confined(pid):
            return "/slow" in " ".join(open_files(pid).values()) and len(open_files(pid)) <= 5
        parser, = wait_until(lambda: [*filter(is_confined, helpers_of(daemon, "profilefs-parser"))])
        status = dict(line.split(":\t") for line in
                      Path(f"/proc/{parser}/status").read_text().splitlines())
        assert set(status["Uid"].split()) == set(status["Gid"].split()) == {"4294967294"}
        assert int(status["CapPrm"], 16) == 0 and not status["Groups"].strip()
        assert (status["Seccomp"], status["NoNewPrivs"]) == ("2", "1")
        assert not any(Path(path).is_dir() for path in open_files(parser).values())
        assert not Path(f"/proc/{parser}/environ").read_bytes().replace(b"\0", b"") \
            or "LD_LIBRARY_PATH" in os.environ
        limits = Path(f"/proc/{parser}/limits").read_text()
        assert re.search(r"cpu time +30 ", limits) and re.search(r"data size +\d", limits)

        os.kill(parser, signal.SIGSTOP)
        for each in program, workload("callers"):
            run(each, "signal", "for=400", cgroup=place)
        cpu = Folded(source.read())
    assert cpu.us("^callers;.*;raise_signal;.*;on_signal;burn") and cpu.us(r"^slow;.*slow\+0x")
    wait_until(lambda: not Path(f"/proc/{parser}").exists(), "the parser to be ended")


def test_samples_that_are_lost_are_counted(cgroups, daemon):
    place = listed(cgroups.child("a"), daemon)
    place.spawn(workload("callers"), "deep").ready()
    folder = place.subject / "stacks/until-read"
    with open(folder / "flamegraph.svg") as picture, open(folder / "cpu.folded") as source:
        began_us = place.cpu_usage_us()
        sampler, = helpers_of(daemon)
        os.kill(sampler, signal.SIGSTOP)
        wait_until(lambda: place.cpu_usage_us() > began_us + 1400000, "its ring to overflow")
        os.kill(sampler, signal.SIGCONT)
        place.kill()
        cpu = Folded(source.read())
        lost = int(re.search(r"samples, (\d+) lost", picture.read())[1])
    assert cpu.us(r"^\[lost\]$") > 200000 and lost >= cpu.us(r"^\[lost\]$") / 6800
    assert cpu.us() == pytest.approx(place.cpu_usage_us() - began_us, rel=0.25)
