"""One profilefs under test, with its own mount point, store and cgroup root."""

import os
import re
import signal
import subprocess

from . import watchdog
from .containers import runtime_root
from .environment import BUILD, SLOWDOWN
from .formats import ParsedReads
from .mounts import detach, is_mounted
from .processes import Process
from .waiting import wait_until

READ_SECONDS = 20
WAIT_REPORT = "bug: a request thread waits for "
_SANITIZER_REPORT = re.compile(r"(ERROR|WARNING|FATAL): \w+Sanitizer|: runtime error: ")


def another_build(program):
    """The same code with another build ID."""
    image = bytearray(program.read_bytes())
    image[image.index(b"\x14\0\0\0\3\0\0\0GNU\0") + 12] ^= 1
    return bytes(image)


class Daemon(ParsedReads):
    """Paths given to its methods are relative to the mount.

    Keywords become options: no_bpf=True is --no-bpf, window=5 replaces the default, and
    window=None leaves the option out. `prefix` is a command that runs the daemon, such as
    ["prlimit", "--nofile=1024"]; `user`, `cgroup` and `cpus` are as for Process. `delays` holds
    settings for tests/preload/delays.c, and `preload` names another library of that folder.
    """

    def __init__(self, bed, *arguments, mount=None, program=BUILD / "profilefs", prefix=(),
                 env=None, user=None, cgroup=None, cpus=None, delays=None, preload=None,
                 **options):
        self.folder = bed.folder(owner=user)
        self.mount = mount or self.folder / "profile"
        self.options = {"window": 1, "state_dir": self.folder / "state", **options}
        if os.geteuid() == 0:
            if "cgroup_root" not in options:
                self.options["cgroup_root"] = bed.cgroups.path
            if user is None:
                self.options.setdefault("podman_root", runtime_root("podman"))
                self.options.setdefault("docker_root", runtime_root("docker"))
        self.state_dir = self.options["state_dir"]
        self.arguments = list(arguments)
        self.program = program
        self.prefix = list(prefix)
        reports = f"log_path={self.folder}/sanitizer"
        self.env = {**os.environ, "ASAN_OPTIONS": reports, "TSAN_OPTIONS": reports,
                    "UBSAN_OPTIONS": f"{reports}:print_stacktrace=1",
                    "RUNTIME_DIRECTORY": str(self.folder), **(env or {})}
        if "DAEMON_LIBRARIES" in self.env:  # older ones, on which Python would not run
            self.env["LD_LIBRARY_PATH"] = self.env["DAEMON_LIBRARIES"]
        if not preload and (delays or ("DELAY_MS" in self.env and user is None)):
            preload = "delays"
        if preload:
            self.env.update(delays or {}, LD_PRELOAD=str(BUILD / "tests" / f"lib{preload}.so"),
                            ASAN_OPTIONS=f"{reports}:verify_asan_link_order=0")
        self._placement = {"user": user, "cgroup": cgroup, "cpus": cpus}
        self.process = None
        self._worker = None
        self._may_crash = False

    def command(self):
        """The command line, without -f."""
        words = [*self.prefix, self.program]
        for key, value in self.options.items():
            option = "--" + key.replace("_", "-")
            if value is True:
                words.append(option)
            elif value is not None and value is not False:
                words += [option, value]
        return [str(word) for word in (*words, *self.arguments, self.mount)]

    def start(self):
        """Returns once the mount answers. It may be called again after stop() or kill()."""
        *words, mount = self.command()
        watchdog.aborts.add(self.abort)
        self._worker = None
        with open(self.folder / "log", "a") as log:
            self.process = Process(*words, "-f", mount, stdout=log, stderr=log, env=self.env,
                                   **self._placement)

        def answers():
            if self.process.poll() is not None:
                raise RuntimeError(f"profilefs ended with {self.process.returncode}: {self.log()}")
            return is_mounted(self.mount) and self.worker_pid()

        self._worker = wait_until(answers, "the mount to answer", timeout=40)
        return self

    @property
    def pid(self):
        return self.process.pid

    def worker_pid(self):
        return self.status()["worker_pid"]

    def expect_worker_changes(self):
        """Call it before killing, reloading or upgrading the worker: otherwise that is a crash."""
        self._may_crash = True

    def kill_worker(self):
        """Kills the worker and waits for the next one."""
        self.replace_worker(lambda worker: os.kill(worker, signal.SIGKILL))

    def reload(self, number=signal.SIGHUP):
        """Signals the supervisor and waits for the next worker."""
        self.replace_worker(lambda _: self.process.send_signal(number))

    def upgrade(self):
        """To the same code with another build ID, so that only what is frozen is handed over.

        `program` must be a copy.
        """
        assert not self.program.is_relative_to(BUILD)
        new = self.program.with_suffix(".new")
        new.write_bytes(another_build(self.program))
        new.chmod(0o755)
        new.rename(self.program)
        self.reload(signal.SIGUSR2)

    def replace_worker(self, action):
        old = self.worker_pid()
        assert self._may_crash or old == self._worker, f"the worker died:\n{self.log()}"
        action(old)
        wait_until(lambda: self.worker_pid() != old, "a new worker")
        self._worker = self.worker_pid()

    def kill(self):
        """kill -9 of both processes. The dead mount stays."""
        self.process.end()
        self.process = None

    def abort(self):
        """Fails every read in flight and to come, and removes the mount."""
        if self.process:
            self.process.kill_group()
        if is_mounted(self.mount):
            detach(self.mount, abort=True)

    def stop(self):
        """Stops it with SIGTERM. Fails on a crash, an unclean stop or a sanitizer's report."""
        try:
            faults = self._stop_process() if self.process else []
        finally:
            self.abort()
            watchdog.aborts.discard(self.abort)
            if self.process:
                self.kill()
        if _SANITIZER_REPORT.search(self.log()):
            faults.append("a sanitizer reported a fault")
        if WAIT_REPORT in self.log():
            faults.append("a request thread had to wait")
        assert not faults, f"{'; '.join(faults)}:\n{self.log()[-12000:]}"

    def _stop_process(self):
        faults = []
        if self.process.poll() is None and is_mounted(self.mount):
            if self._worker and not self._may_crash and wait_until(self.worker_pid) != self._worker:
                faults.append("the worker died")
            self.process.terminate()
        try:
            if self.process.wait(20 * SLOWDOWN) != 0 and not self._may_crash:
                faults.append(f"profilefs ended with {self.process.returncode}")
        except subprocess.TimeoutExpired:
            faults.append("profilefs did not stop")
        return faults

    def log(self):
        """What it has written to standard error, and any sanitizer's reports."""
        files = [*self.folder.glob("log"), *self.folder.glob("sanitizer.*")]
        return "".join(file.read_text(errors="replace") for file in files)

    def _as_owner(self, *command):
        """Without allow_other, even root cannot enter an ordinary user's mount."""
        process = Process(*command, user=self._placement["user"], text=False,
                          stdout=subprocess.PIPE, stderr=subprocess.PIPE, env={"LC_ALL": "C"})
        output, errors = process.communicate()
        if process.returncode != 0:
            text = errors.decode(errors="replace").strip()
            codes = [code for code in range(1, 134) if text.endswith(f": {os.strerror(code)}")]
            raise OSError(codes[0] if codes else 0, text)
        return output

    def read_bytes(self, path):
        with watchdog.limit(READ_SECONDS, f"reading {path}"):
            if self._placement["user"] is not None:
                return self._as_owner("/bin/cat", self.mount / path)
            return (self.mount / path).read_bytes()

    def list(self, path=""):
        with watchdog.limit(READ_SECONDS, f"listing {path}"):
            if self._placement["user"] is not None:
                return os.fsdecode(self._as_owner("/bin/ls", "-A", self.mount / path)).splitlines()
            return sorted(os.listdir(self.mount / path))

    def read(self, path):
        return os.fsdecode(self.read_bytes(path))

    def rows(self, path, key):
        """A table as a dict, by the column `key`."""
        return {row[key]: row for row in self.table(path)}

    def status(self):
        return self.keyed("status")

    def wait_listed(self, name, folder="containers"):
        wait_until(lambda: name in self.list(folder), f"{folder}/{name} to be listed")

    def wait_empty(self, name):
        """A run is in exited/ a moment before its container is empty."""
        self.wait_listed(name, "exited")
        wait_until(lambda: self.keyed(f"containers/{name}/info")["state"] == "empty",
                   f"{name} to be empty")
