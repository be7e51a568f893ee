"""expected_begin_time."""

import pytest

from harness import FEW_WINDOWS, wait_until
from harness.begin_time import Contest, is_close

pytestmark = [pytest.mark.root, pytest.mark.alone]


@pytest.mark.retry
@pytest.mark.parametrize("spinners, no_bpf", [(0, False), (2, False), (8, False), (8, True)])
def test_it_predicts_the_wait_of_new_threads(bed, cgroups, spinners, no_bpf):
    trial = Contest(bed.daemon(no_bpf=no_bpf), cgroups, "a", spinners).trial(1.5)
    assert is_close(trial.predicted_ms, trial.wait_ms), trial
    if spinners == 8:
        assert trial.wait_ms > 2, "so short a wait would be close to any small constant"


def test_it_grows_with_the_queue(cgroups, daemon):
    contest = Contest(daemon, cgroups, "a", 0)
    idle = contest.predict()
    assert 0 < idle < 1
    contest.group.work("ready threads 16 spin").ready()
    for subject in ("containers/a", "node"):
        wait_until(lambda: daemon.value(f"{subject}/expected_begin_time") > idle + 2,
                   f"that of {subject} to grow", timeout=FEW_WINDOWS)


def test_it_rises_when_a_quota_is_exhausted(cgroups, daemon):
    contest = Contest(daemon, cgroups, "a", 1)
    free = wait_until(contest.predict)
    contest.group.set_quota(0.2)
    # Of each 100 ms it is stopped for 80, which a newcomer meets 4 times in 5, halfway through.
    wait_until(lambda: contest.predict() > free + 16, "it to rise")
    assert contest.predict() < free + 64
    contest.group.set_quota(None)
    wait_until(lambda: contest.predict() < free + 16, "it to fall")
