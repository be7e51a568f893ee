"""Waiting for conditions instead of fixed times."""

import time

from .environment import SLOWDOWN

# The time limit for a recent figure to show a change, in seconds. It is short, so that a figure
# that is right in only one window of many fails.
FEW_WINDOWS = 5


def wait_until(condition, what="", timeout=15, interval=0.02):
    """Returns the first true result of condition().

    An OSError, KeyError or AssertionError from it means "not yet", and the last one is shown on
    failure. A condition that has only asserts must therefore end with `return True`.
    """
    deadline = time.monotonic() + timeout * SLOWDOWN
    while True:
        expired = time.monotonic() > deadline
        try:
            result, cause = condition(), None
            if result:
                return result
        except (OSError, KeyError, AssertionError) as error:
            result = cause = error
        if expired:
            what = what or condition.__name__
            raise AssertionError(f"waited {timeout} s for {what}; last got {result!r}") from cause
        time.sleep(interval)
