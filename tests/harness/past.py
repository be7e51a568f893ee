"""Reading at/."""

import time

from .waiting import wait_until


def at(when):
    return f"at/@{when:.3f}"


def recorded(daemon, now=time.time):
    """The present time, once the window that it lies in has been recorded."""
    def kept():
        when = now()
        wait_until(lambda: daemon.read(f"{at(when)}/node/info"), "the window's record",
                   timeout=2 + daemon.options.get("window", 1))
        return when

    return wait_until(kept, "a recorded moment")


def is_absent(daemon, path):
    try:
        daemon.list(path)
    except FileNotFoundError:
        return True
    except NotADirectoryError:
        pass
    return False
