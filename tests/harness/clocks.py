"""A daemon's own clocks, through tests/preload/clocks.c."""

import struct
import time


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
