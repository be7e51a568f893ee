"""An ordinary user's own mount, with the installed program and no settings."""

import pwd
from pathlib import Path

import pytest

from harness import BUILD, NOBODY, parse_keyed, parse_value, run, wait_until
from harness.mounts import detach, is_mounted

pytestmark = pytest.mark.guest_only


def test_a_user_mounts_reads_and_unmounts(bed, cgroups):
    run("cmake", "--install", BUILD, "--prefix", "/usr/local")
    home = bed.folder(owner=NOBODY)
    mount = home / "profile"
    bed.defer(detach, mount, abort=True)

    def as_user(*command, user=NOBODY, **options):
        return run("env", "-i", f"HOME={home}", "PATH=/usr/local/sbin:/usr/bin", *command,
                   user=user, cwd=home, **options)

    as_user("mkdir", "profile")
    as_user("profilefs", "profile", cgroup=cgroups.child("session"))
    status = parse_keyed(as_user("cat", "profile/status").stdout)
    assert (status["store"], status["latency_source"]) == ("ok", "schedstat")
    assert Path(f"/proc/{status['pid']}").owner() == pwd.getpwuid(NOBODY).pw_name
    assert list((home / ".local/state/profilefs").iterdir())

    task = f"profile/tasks/{bed.work('touch 50 ready tick 0.01', user=NOBODY).ready().pid}"
    assert parse_value(as_user("cat", f"{task}/memory_mb").stdout) == pytest.approx(50, abs=5)
    assert "Diagnosis" in as_user("cat", f"{task}/summary").stdout
    assert "Permission denied" in as_user("cat", "profile/status", user=NOBODY - 1,
                                          check=False).stderr

    as_user("fusermount3", "-u", "profile")
    wait_until(lambda: not is_mounted(mount) and not Path(f"/proc/{status['pid']}/exe").exists(),
               "the daemon to end")
