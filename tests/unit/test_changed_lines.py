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


MODULE = """\
import os.path
from a import scale
from b import *

LIMIT = 1

def clip(x):
    return min(x, LIMIT)

def f(x):
    math = scale(x)
    return starred(clip(math))

def g(x):
    return x
"""


@pytest.mark.parametrize(
    ("old", "new", "used", "expected"),
    [
        ("from a import scale", "from a import scale, shift", "shift", True),
        ("import os.path", "import os.path\nimport os.errno", "os", True),
        ("import os.path", "import os.path\nimport math", "math", True),
        ("import os.path", "from __future__ import annotations\nimport os.path", "x", True),
        ("from a import scale", "from c import scale", "scale", False),
        ("from a import scale", "from .a import scale", "scale", False),
        ("from a import scale", "from a import scale\nfrom c import scale", "scale", False),
        ("from a import scale\n", "", "x", False),
        ("from a import scale\nfrom b import *", "from b import *\nfrom a import scale", "x", False),
        ("def g(x):", "from c import clip\ndef g(x):", "clip", False),
        ("def g(x):", "from c import big as LIMIT\ndef g(x):", "LIMIT", False),
        ("def g(x):", "from c import min\ndef g(x):", "min", False),
        ("def g(x):", "from c import starred\ndef g(x):", "starred", False),
        ("def g(x):", "from c import *\ndef g(x):", "x", False),
        ("def g(x):", "import patches_the_sampler\ndef g(x):", "x", False),
        ("LIMIT = 1", "import c\nLIMIT = 2", "c", False),
        ("def clip(x):\n    return min(x, LIMIT)", "import c", "c", False),
    ],
)
def test_an_import_is_harmless_only_if_new_code_alone_uses_it(old, new, used, expected):
    patched = MODULE.replace(old, new).replace("return x\n", f"return {used}\n")
    code = changed_code(FileChange("vllm/a.py", MODULE.encode(), patched.encode()))
    assert (code.module_level, code.only_imports_more, code.beyond_functions) == (
        True,
        expected,
        not expected,
    )
