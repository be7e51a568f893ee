"""tests/check_layers must be able to fail."""

import subprocess

import pytest

from harness import SOURCE

SOUND = {
    "include/profilefs/base/list.h": "",
    "include/profilefs/model/model.h": '#include "profilefs/base/list.h"',
    "fs/base/own.h": "",
    "fs/model/a.h": "",
    "fs/model/b.h": "",
    "fs/model/a.c": '#include "fs/model/a.h"\n#include "fs/model/b.h"',
}


@pytest.mark.parametrize("path, include, fault", [
    ("fs/model/b.c", "profilefs/model/model.h", ""),
    ("fs/base/list.c", "profilefs/model/model.h", "of the higher layer model"),
    ("fs/model/b.c", "fs/base/own.h", "which is private to base"),
    ("fs/model/b.c", "fs/model/a.h", "a cycle: "),
    ("fs/misc/b.c", "profilefs/base/list.h", "is in no layer"),
])
def test_one_include_decides(tmp_path, path, include, fault):
    for name, text in {**SOUND, path: f'#include "{include}"'}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    result = subprocess.run([SOURCE / "tests/check_layers", tmp_path], capture_output=True,
                            text=True, timeout=60)
    assert (result.returncode != 0) == bool(fault), result.stderr
    assert fault in result.stderr
