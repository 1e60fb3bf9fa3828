import hashlib
import os
import zipfile

import pytest

from twinrun.errors import BadInput
from twinrun.fixes.drafts import draft_from_files, write_draft
from twinrun.fixes.folders import load_fix
from twinrun.fixes.releases import release_source
from twinrun.patches import FileChange, apply_to_folder, parse_diff, write_changes

OLD, NEW = b"size = 1\n", b"size = 2\n"
DIFF = "--- a/toy_pack/a.py\n+++ b/toy_pack/a.py\n@@ -1 +1 @@\n-size = 1\n+size = 2\n"


@pytest.fixture
def source(tmp_path):
    (tmp_path / "site/toy_pack").mkdir(parents=True)
    (tmp_path / "site/toy_pack/a.py").write_bytes(OLD)
    (tmp_path / "x.diff").write_text(DIFF + DIFF.replace("toy_pack", "tests"))
    return tmp_path / "site"


def test_check_writes_the_patched_files_elsewhere(twinrun, source, tmp_path):
    first = twinrun("fix", "check", "x.diff", "--source", source, "--output", "out", "--json")
    hashes = {
        "sha256_before": hashlib.sha256(OLD).hexdigest(),
        "sha256_after": hashlib.sha256(NEW).hexdigest(),
    }
    assert (first.code, first.json["status"]) == (0, "applies")
    assert first.json["files"] == [{"path": "toy_pack/a.py", **hashes}]
    assert "tests/a.py" in first.json["skipped"][0]
    assert [(folder / "toy_pack/a.py").read_bytes() for folder in (source, tmp_path / "out")] == [OLD, NEW]
    second = twinrun("fix", "check", "x.diff", "--source", "out", "--json")
    assert (second.code, second.json["status"], second.json["files"]) == (1, "already_applied", [])


def test_check_shows_the_nearest_match_as_text(twinrun, source, tmp_path):
    (source / "toy_pack/a.py").write_text("size = [bold]  # \x1b[2J\n")
    done = twinrun("fix", "check", "x.diff", "--source", source, "--output", "out")
    assert (done.code, done.out.split()[0]) == (1, "drifted")
    assert "1 ! size = [bold]" in done.out
    assert "\x1b" not in done.out
    assert not (tmp_path / "out").exists()


def test_the_source_must_hold_the_package(source):
    for folder, message in ((source / "toy_pack", "its parent"), (source / "none", "not a folder")):
        with pytest.raises(BadInput, match=message):
            apply_to_folder(parse_diff(DIFF, "x"), folder)


def test_the_output_never_reaches_the_source(source, tmp_path):
    changes = [FileChange("toy_pack/a.py", OLD, NEW)]
    (tmp_path / "link").symlink_to(source)
    for output in (source, tmp_path / "link", source / "toy_pack/out"):
        with pytest.raises(BadInput, match="would change"):
            write_changes(changes, output, source)
    (tmp_path / "copy/toy_pack").mkdir(parents=True)
    os.link(source / "toy_pack/a.py", tmp_path / "copy/toy_pack/a.py")
    write_changes(changes, tmp_path / "copy", source)
    assert (source / "toy_pack/a.py").read_bytes() == OLD


def test_a_new_fix_can_be_checked_and_is_not_overwritten(twinrun, source, tmp_path):
    command = ("fix", "new", "mine", "--patch", "x.diff", "--image", "vllm:1", "--model", "org/name")
    assert twinrun(*command).code == 0
    assert load_fix(tmp_path / "mine").file.targets[0].model == "org/name"
    assert twinrun("fix", "check", "mine", "--source", source).code == 0
    with pytest.raises(BadInput, match="is not empty"):
        write_draft(draft_from_files([tmp_path / "x.diff"], "vllm:2"), tmp_path / "mine", None)


@pytest.fixture
def index(tmp_path, monkeypatch):
    """Three releases in a folder, which is all that the installer may look at."""
    (folder := tmp_path / "wheels").mkdir()
    for version, code in (("1.0", OLD), ("2.0", NEW), ("3.0", b"width = 1\n")):
        with zipfile.ZipFile(folder / f"toy_pack-{version}-py3-none-any.whl", "w") as wheel:
            info = f"toy_pack-{version}.dist-info"
            wheel.writestr("toy_pack/a.py", code)
            wheel.writestr("toy_pack/_C.so", b"\x7fELF\0")
            wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: toy-pack\nVersion: {version}\n")
            wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
            wheel.writestr(f"{info}/RECORD", "")
    settings = {"UV_FIND_LINKS": str(folder), "UV_OFFLINE": "1"}
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    return settings


def test_track_reports_each_release_and_claims_no_more(twinrun, source, index, tmp_path):
    settings = {**index, "TWINRUN_CACHE": tmp_path / "cache"}
    done = twinrun("fix", "track", "x.diff", "v1.0", "2.0", "3.0", "--json", **settings)
    statuses = [(release["version"], release["status"]) for release in done.json["releases"]]
    assert statuses == [("1.0", "applies"), ("2.0", "already_applied"), ("3.0", "drifted")]
    again = twinrun("fix", "track", "x.diff", "1.0", **settings)
    assert (again.code, again.err) == (0, "")
    assert "toy-pack 1.0: applies" in again.out
    assert "needed" not in again.out


def test_a_release_is_kept_without_its_binaries(index, tmp_path):
    folder = release_source("toy_pack", "1.0", tmp_path / "cache", print)
    assert [path.name for path in (folder / "toy_pack").iterdir()] == ["a.py"]


@pytest.mark.parametrize(("version", "message"), [("9.0", "no Linux wheel"), ("../1", "not a version")])
def test_an_unknown_release_is_bad_input(index, tmp_path, version, message):
    with pytest.raises(BadInput, match=message):
        release_source("toy_pack", version, tmp_path / "cache", print)
