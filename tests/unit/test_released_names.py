"""A program that was written for a release finds its Python names, and can make its calls."""

import re
import sys
from types import ModuleType

import pytest

from tests.formats import names


def test_every_released_name_works():
    faults = [f"{line}: {why}" for line in names.FILE.read_text().splitlines() if (why := names.fault(line))]
    assert not faults, "\n".join(["Keep these, or add them to twinrun/moved.py:", *faults])


@pytest.mark.parametrize(
    ("line", "today", "why"),
    [
        ("sample.gone", "", "No module named"),
        ("sample:f", "", "has no attribute 'f'"),
        ("sample:f(a)", "f = 1", "cannot be called"),
        ("sample:f(a)", "def f(b): ...", "the place of 'a' is taken by 'b'"),
        ("sample:f(a, b)", "def f(b, a): ...", "the place of 'a' is taken by 'b'"),
        ("sample:f(a)", "def f(a, b): ...", "missing .* 'b'"),
        ("sample:f(a=...)", "def f(a): ...", "missing .* 'a'"),
        ("sample:f(a)", "def f(*, a): ...", "too many positional"),
        ("sample:f(*, a=...)", "def f(): ...", "unexpected keyword argument 'a'"),
        ("sample:f(*more)", "def f(): ...", "too many positional"),
        ("sample:C.m(a)", "class C:\n def m(self): ...", "too many positional"),
        ("sample:C.x", "class C:\n def __init__(self): self.y = 1", "has no attribute 'x'"),
        ("sample:C.x", "class C:\n def __init__(self): self.x = 1", None),
        ("sample:C.x", "class C:\n x: int", None),
        ("sample:C.m(a)", "class C:\n def m(self, a, b=1): ...", None),
        ("sample:f(a, /, *, b)", "def f(renamed, b=1): ...", None),
    ],
)
def test_what_counts_as_a_lost_name(line, today, why, monkeypatch):
    monkeypatch.setitem(sys.modules, "sample", module := ModuleType("sample"))
    exec(today, vars(module))
    assert re.search(why, names.fault(line)) if why else names.fault(line) is None
