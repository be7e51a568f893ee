"""Fixtures and markers for every suite. The harness package does the work."""

import pytest

pytest.register_assert_rewrite("harness")

from harness import IN_GUEST, Bed, Unavailable, need_root, retry, watchdog  # noqa: E402

TEST_SECONDS = 90


def pytest_configure(config):
    config.pluginmanager.register(retry)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """In a parallel run, the tests that share a module's mount go to one process."""
    if hasattr(config, "workerinput"):
        for item in items:
            if "module_bed" in item.fixturenames:
                item.add_marker(pytest.mark.xdist_group(item.path.stem))


def pytest_runtest_setup(item):
    if item.get_closest_marker("guest_only") and not IN_GUEST:
        pytest.skip("runs only in a guest: see tests/guest/run")
    if item.get_closest_marker("root"):
        need_root()


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_protocol(item):
    marker = item.get_closest_marker("timeout")
    with watchdog.limit(marker.args[0] if marker else TEST_SECONDS, item.name):
        yield


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item, call):
    if call.excinfo and call.excinfo.errisinstance(Unavailable):
        skip = pytest.skip.Exception(str(call.excinfo.value), _use_item_location=True)
        call.excinfo = pytest.ExceptionInfo.from_exc_info((type(skip), skip, call.excinfo.tb))
    report = (yield).get_result()
    if report.failed:
        for name in ("bed", "module_bed"):
            for daemon in getattr(getattr(item, "funcargs", {}).get(name), "daemons", []):
                report.sections.append((f"log of {daemon.mount}", daemon.log()[-4000:]))


@pytest.fixture
def bed():
    with Bed() as made:
        yield made


@pytest.fixture(scope="module")
def module_bed():
    """For what the tests of one module share, such as a daemon that none of them disturbs."""
    with Bed() as made:
        yield made


@pytest.fixture
def cgroups(bed):
    """The test's own root cgroup: cgroups.child("a") is the daemon's containers/a."""
    return bed.cgroups


@pytest.fixture
def daemon(bed):
    """A running daemon that watches `cgroups`. For other options, call bed.daemon()."""
    return bed.daemon()


@pytest.fixture
def podman(bed):
    return bed.podman()
