"""Readers that check every answer, for tests that disturb the daemon."""

import errno
import subprocess

from .environment import SLOWDOWN, workload
from .formats import parse_table

PAUSE_US = round(500 * SLOWDOWN ** 2)  # or they would starve an emulated machine


class SteadyReaders:
    """tests/workloads/steady_reader.c, reading its own container's profile.

    `resets` is how often the traced totals may start afresh, as in an upgrade to another build.
    """

    def __init__(self, place, *command, resets=0):
        self.process = place.spawn(*command, PAUSE_US, resets, stdin=subprocess.PIPE)
        assert self.process.read_line(timeout=60) == "ready"

    @classmethod
    def on_host(cls, cgroups, mount, resets=0):
        return cls(cgroups.child("readers"), workload("steady_reader"), mount / "self",
                   resets=resets)

    @classmethod
    def in_container(cls, podman, mount, resets=0):
        options = ["-v", f"{mount}/self:/profile:ro", "--user", "65534", "--interactive"]
        arguments = podman.run_arguments("readers", ["steady_reader", "/profile"], options)
        return cls(podman.bed, *podman.client, *arguments, resets=resets)

    def finish(self, may_fail=0):
        """Stops and judges them: each may have lost `may_fail` requests that were in flight.

        Returns the longest that one read waited, less what the machine itself stalled.
        """
        output, _ = self.process.communicate("\n", timeout=30 * SLOWDOWN)
        return judge_readers(output, may_fail)


def judge_readers(output, may_fail):
    print(output)
    rows = {row["name"]: row for row in parse_table(output)}
    assert "begun" in rows
    for row in rows.values():
        assert row["right"] > 0 and row["wrong"] == 0, row
        assert row["failed"] <= may_fail and row["errno"] in (0, errno.ECONNABORTED), row
    return rows["held_cpu"]["longest_gap"] - rows["control"]["longest_gap"]
