"""Samplings of stacks, and what is in them."""

import hashlib
import re
from pathlib import Path

from .environment import SOURCE
from .formats import FormatError
from .processes import run
from .unpacked import made_once

FILES = ("cpu.folded", "blocked.folded", "flamegraph.svg", "profile.pb.gz")


class Folded(dict):
    """Microseconds by stack, in the file's order. Patterns are searched for in a stack's text."""

    def __init__(self, text):
        lines = [re.fullmatch(r"(\S.*) ([1-9][0-9]*)", line) for line in text.split("\n")[:-1]]
        if not all(lines) or text[-1:] not in ("", "\n"):
            raise FormatError(f"not folded stacks: {text[:2000]!r}")
        super().__init__()
        print(*(re.sub(r"(;[^;]*)\1+", r"\1...", line[0]) for line in lines[:12]), "", sep="\n")
        for line in lines:
            self[line[1]] = self.get(line[1], 0) + int(line[2])

    def us(self, pattern=""):
        return sum(us for stack, us in self.items() if re.search(pattern, stack))

    def share(self, pattern, of=""):
        assert self.us(of), f"nothing matches {of!r} in {self}"
        return self.us(f"^(?=.*(?:{of})).*(?:{pattern})") / self.us(of)

    def frames(self):
        return {frame for stack in self for frame in stack.split(";")}

    def __repr__(self):
        return f"<{len(self)} stacks, as printed>"


class Sampling:
    """All four files of one recording, as one cp gets them. `options` are Process's."""

    def __init__(self, bed, subject, seconds=1, **options):
        self.folder = bed.folder(owner=options.get("user"))
        run("cp", *(Path(subject, "stacks", str(seconds), name) for name in FILES), self.folder,
            timeout=seconds + 30, **options)
        self.cpu, self.blocked = (Folded((self.folder / name).read_text()) for name in FILES[:2])
        self.svg, self.pprof = (self.folder / name for name in FILES[2:])


def listed(cgroup, daemon):
    """Has an empty cgroup listed, and gives it a `subject`: its directory in the mount."""
    name = Path(cgroup.path).name
    first = cgroup.work("sleep")
    daemon.wait_listed(name)
    first.end()
    cgroup.subject = daemon.mount / "containers" / name
    return cgroup


def helpers_of(daemon, name="profilefs-stacks"):
    """The IDs of its samplers, or with "profilefs-parser" of their parsers."""
    def children(pid):
        listed = run("pgrep", "--parent", pid, check=False).stdout
        return [int(word) for word in listed.split()]

    def is_called(pid):
        try:
            return Path(f"/proc/{pid}/cmdline").read_text() == f"{name}\0"
        except OSError:
            return False

    first = children(daemon.worker_pid())
    return list(filter(is_called, first + [pid for each in first for pid in children(each)]))


def compiled(name, *command, env=None):
    """The program that `command`, with -o and the source added, makes of tests/NAME."""
    source = SOURCE / "tests" / name
    digest = hashlib.sha256(source.read_bytes() + repr(command).encode()).hexdigest()[:12]
    return made_once(f"{source.name}-{digest}", lambda folder: run(
        *command, "-o", folder / source.stem, source, timeout=300, env=env)) / source.stem


def dynamic_callers():
    return compiled("workloads/callers.c", "gcc", "-D_GNU_SOURCE", "-O2", "-fomit-frame-pointer",
                    "-Wl,--build-id")
