"""A real Docker container appears under its name, with the kernel's figures."""

import pytest

from harness import wait_until
from mounted.test_podman import check_web


@pytest.mark.timeout(300)
def test_a_container_named_web(bed, daemon):
    check_web(daemon, bed.docker(), "docker")


@pytest.mark.timeout(300)
def test_a_renamed_container_and_its_job(bed, daemon):
    docker = bed.docker()
    docker.start("before", options=["--label", "profilefs.job=nightly"])
    daemon.wait_listed("before")
    assert daemon.keyed("containers/before/info")["job"] == "label-nightly"
    docker("rename", "before", "after")
    wait_until(lambda: daemon.list("containers") == ["after"], "the new name")
