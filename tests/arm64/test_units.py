"""The unit tests of a cross build, in a guest that has no ctest. Here, char is unsigned."""

import pytest

from harness import BUILD, SOURCE, run

pytestmark = pytest.mark.guest_only


@pytest.mark.parametrize("name", sorted(path.stem for path in SOURCE.glob("tests/unit/*_test.c")))
def test_unit(name):
    run(BUILD / "tests/unit" / name, cwd=BUILD / "tests")
