"""A program that the tests need counts as present only if it works."""

import pytest

from tests.conftest import tool

SHIM = "#!/bin/sh\necho 'python3.13: command not found. It is in these Python versions: 3.13.1' >&2; exit 127"


def install(path, script):
    path.parent.mkdir(exist_ok=True)
    path.write_text(script)
    path.chmod(0o755)
    return str(path)


@pytest.mark.parametrize(("ci", "outcome"), [("", pytest.skip.Exception), ("true", pytest.fail.Exception)])
@pytest.mark.parametrize("script", [None, SHIM, "#!/no/such/shell", "#!/bin/sh\necho Python 3.12.1"])
def test_one_that_does_not_work_skips_a_test_and_fails_it_in_ci(tmp_path, monkeypatch, script, ci, outcome):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("CI", ci)
    if script:
        install(tmp_path / "python3.13", script)
    with pytest.raises((pytest.skip.Exception, pytest.fail.Exception), match=r"python3\.13") as caught:
        tool("python3.13")
    assert caught.type is outcome


def test_the_first_that_works_is_taken(tmp_path, monkeypatch):
    monkeypatch.setenv("CI", "true")
    shim = install(tmp_path / "shims/python3.13", SHIM)
    real = install(tmp_path / "bin/python3.13", "#!/bin/sh\necho Python 3.13.1")
    assert tool(shim, real) == real
