import gzip
import subprocess
import sys
from pathlib import Path

import pytest


def test_a_real_traceback_saved_by_powershell(twinrun, tmp_path):
    crash = subprocess.run([sys.executable, "-c", "{}['größe']"], capture_output=True, text=True)
    (tmp_path / "lög.txt").write_text(crash.stderr, "utf-16", newline="\r\n")
    done = twinrun("diagnose", "lög.txt", "--json")
    assert (done.code, done.json["cause"], done.json["line"]) == (0, "code", "KeyError: 'größe'")
    assert done.json["hint"]


def test_standard_input_with_invalid_bytes_and_markup():
    command = [Path(sys.executable).with_name("twinrun"), "diagnose", "-"]
    done = subprocess.run(command, input=b"\x80\xfe\nTypeError: [/red] \x1b[2J\n", capture_output=True)
    assert done.stdout.splitlines()[1] == b"line 2: TypeError: [/red]"


@pytest.mark.parametrize(
    ("content", "says"),
    [(None, "Cannot read"), (b"\n", "is empty"), (gzip.compress(b"x", mtime=0), "is compressed")],
)
def test_what_is_not_a_log_is_bad_input(twinrun, tmp_path, content, says):
    if content:
        (tmp_path / "log").write_bytes(content)
    done = twinrun("diagnose", "log")
    assert (done.code, done.out) == (2, "")
    assert says in done.err
