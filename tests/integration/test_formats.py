"""What earlier versions stored opens whole, and what they offered is still there."""

import gzip
import json
import shutil
from pathlib import Path

import pytest
from alembic.script import ScriptDirectory

from tests.formats import interface
from tests.integration.services import a_service

FORMATS = sorted(path.parent for path in interface.FILE.parent.glob("*/home"))
RELEASED = set(interface.FILE.read_text().splitlines())


def only_the_keys_of(then, now):
    if isinstance(then, dict) and isinstance(now, dict):
        return {key: only_the_keys_of(then[key], now[key]) for key in then if key in now}
    if isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        return list(map(only_the_keys_of, then, now))
    return now


def test_todays_schema_has_a_home_folder():
    assert ScriptDirectory(Path(__file__).parents[2] / "migrations").get_current_head() == FORMATS[-1].name


@pytest.mark.slow
@pytest.mark.parametrize("kept", FORMATS, ids=lambda folder: folder.name)
def test_a_home_folder_opens_whole(kept, tmp_path):
    shutil.copytree(kept, tmp_path, dirs_exist_ok=True)
    replies = json.loads(gzip.decompress((kept / "replies.json.gz").read_bytes()))
    with a_service(tmp_path, "unused", "/unused", margin=None) as service:
        service.serve("--no-worker")
        for path, then in replies.items():
            assert only_the_keys_of(then, service.api.get(path).json()) == then, path
        runs = replies["runs"]["runs"]
        for run in runs:
            assert service.api.get(f"{service.url}/runs/{run['id']}").status_code == 200
            for file in replies[f"runs/{run['id']}/artifacts"]["artifacts"]:
                stored = (kept / "home" / "artifacts" / run["id"] / file["path"]).read_bytes()
                assert service.api.get(f"runs/{run['id']}/artifacts/{file['path']}").content == stored
        assert "mend" in [fix["name"] for fix in service.get("fixes")["fixes"]]
        # A worker finds the queued run and reads its order, whose checkpoint is on another machine.
        [queued] = [run["id"] for run in runs if run["status"] == "queued"]
        service.set(runtime="process", schedules=[])
        service.workers()
        assert "/checkpoint does not exist" in json.dumps(service.ended(queued))


def test_nothing_that_was_released_is_gone_or_newly_required():
    assert interface.breaks(RELEASED, interface.today()) == []


def test_all_that_is_offered_is_recorded():
    assert sorted(interface.today() - RELEASED) == [], "run `python -m tests.formats.record`"


@pytest.mark.parametrize(
    ("lost", "gained", "breaking"),
    [
        ("twinrun run: --image takes a value", None, True),
        ("given Delta: p_value may be number", None, True),
        (None, "sent Submission: owner is required", True),
        (None, "GET /api/v1/runs: a token is required", True),
        (None, "twinrun new-command: argument 1 is required", False),
        ("twinrun show: argument 1 is required", None, False),
    ],
)
def test_what_counts_as_a_break(lost, gained, breaking):
    assert lost is None or lost in RELEASED
    assert bool(interface.breaks(RELEASED, (RELEASED | {gained}) - {lost, None})) == breaking
