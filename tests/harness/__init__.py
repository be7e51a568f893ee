"""Real mounts, cgroups, processes and containers for tests and benchmarks. Start at bed.py."""

from . import watchdog
from .bed import Bed
from .cgroups import LAYOUT, Cgroup
from .daemon import Daemon
from .environment import (BUILD, CPUS, IN_GUEST, NOBODY, SANITIZED, SLOWDOWN, SOURCE, WORK,
                          Unavailable, need_program, need_root, unique_name, workload)
from .formats import parse_keyed, parse_table, parse_value
from .processes import open_files, run, schedstat
from .waiting import FEW_WINDOWS, wait_until

__all__ = [
    "BUILD", "Bed", "CPUS", "Cgroup", "Daemon", "FEW_WINDOWS", "IN_GUEST", "LAYOUT", "NOBODY",
    "SANITIZED", "SLOWDOWN", "SOURCE", "Unavailable", "WORK", "need_program", "need_root",
    "open_files", "parse_keyed", "parse_table", "parse_value", "run", "schedstat", "unique_name",
    "wait_until", "watchdog", "workload",
]
