"""A daemon's own clocks, through tests/preload/clocks.c, and its own boot ID."""

import struct
import time

from .environment import need_program
from .mounts import detach
from .processes import run


class Clocks:
    """Give `options` to bed.daemon. Only one without BPF can have its boot clock moved."""

    def __init__(self, bed):
        self._file = bed.folder() / "clocks"
        self._file.touch()
        self.options = {"preload": "clocks", "delays": {"CLOCKS_FILE": str(self._file)}}
        self.set()

    def set(self, wall=0, boot=0):
        """Puts them so many seconds ahead of the machine's."""
        self._wall = wall
        with open(self._file, "r+b") as file:
            file.write(struct.pack("qq", wall, boot))

    def time(self):
        return time.time() + self._wall


def own_boot_id(bed):
    """A file, and the options of a daemon that takes it for the boot ID. Its mount reaches us."""
    shared, file = bed.folder(), bed.folder() / "boot_id"
    run("mount", "--bind", "--make-shared", shared, shared)
    bed.defer(detach, shared)
    file.write_text("11111111-1111-4111-8111-111111111111\n")
    script = ('mount --make-rprivate /proc && mount --bind "$0" /proc/sys/kernel/random/boot_id '
              '&& exec "$@"')
    unshare = [need_program("unshare"), "--mount", "--propagation", "unchanged"]
    return file, {"prefix": [*unshare, "sh", "-c", script, file], "mount": shared / "profile"}
