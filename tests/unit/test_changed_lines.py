"""Which lines of a changed function have to run for the change to have run."""

import pytest

from twinrun.patches import FileChange, changed_code

STOCK = """\
def f(x, scale=1):
    y = x + 1
    if x > 0:
        y *= scale
        log(y)
    else:
        y = 0
    try:
        check(y)
    except KeyError:
        y = -1
    return y
"""


@pytest.mark.parametrize(
    ("old", "new", "lines"),
    [
        ("scale=1", "scale=2", [1]),
        ("x + 1", "x + 2", [2]),
        ("x > 0", "x >= 0", [3]),
        ("y *= scale", "y /= scale", [4]),
        ("y *= scale\n        log(y)", "y /= scale\n        log(x)", [4]),
        ("        y *= scale\n", "", [4]),
        ("        log(y)\n", "", [4]),
        ("    else:\n        y = 0\n", "", [3]),
        ("KeyError", "ValueError", [8]),
        ("y = -1", "raise", [11]),
        ("    return y", "    if y:\n        return 1\n    return 0", [12, 13, 14]),
        ("        log(y)\n", "        log(y)  # why\n", None),
        ("        log(y)\n    else:\n        y = 0\n", "    else:\n        y = 0\n        log(y)\n", [4, 7]),
    ],
)
def test_a_change_begins_at(old, new, lines):
    code = changed_code(FileChange("vllm/a.py", STOCK.encode(), STOCK.replace(old, new).encode()))
    assert code.lines == ({"f": lines} if lines else {})
