"""A pytest plugin: a test marked `retry` whose assertion fails is run once more, and that is said.

The mark is for a single test that compares two measured times, which a hypervisor can upset at any
moment. Any other error, and a crash or a sanitizer's report at teardown, fails it at once.
"""

import pytest
from _pytest.runner import runtestprotocol


def pytest_generate_tests(metafunc):
    for node, _ in metafunc.definition.iter_markers_with_node("retry"):
        if node is not metafunc.definition:
            pytest.fail(f"{node.name}: only a single test may be marked retry", pytrace=False)


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(call):
    report = (yield).get_result()
    report.assertion_failed = bool(call.excinfo and call.excinfo.errisinstance(AssertionError))


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_protocol(item, nextitem):
    if not item.get_closest_marker("retry"):
        return None
    item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
    reports = runtestprotocol(item, log=False, nextitem=nextitem)
    failures = [report for report in reports if report.failed]
    if [(report.when, report.assertion_failed) for report in failures] == [("call", True)]:
        reports = runtestprotocol(item, log=False, nextitem=nextitem)
        # On the report, since that is all that a parallel run's summary gets.
        reports[0].retried_after = " ".join(failures[0].longrepr.reprcrash.message.split())[:300]
    for report in reports:
        item.ihook.pytest_runtest_logreport(report=report)
    item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
    return True


def pytest_terminal_summary(terminalreporter):
    for reports in list(terminalreporter.stats.values()):
        for report in reports:
            if hasattr(report, "retried_after"):
                terminalreporter.write_line(f"RETRIED {report.nodeid}: {report.retried_after}")
