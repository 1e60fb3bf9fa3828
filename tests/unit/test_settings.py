import re
from pathlib import Path

import pytest

from twinrun.errors import BadInput
from twinrun_service.settings import Settings, load_settings
from twinrun_service.store.database import connect

DOCS = Path(__file__).parents[2] / "docs"
[EXAMPLE] = re.findall(r"```toml\n(.*?)```", (DOCS / "nightly.md").read_text(), re.DOTALL)


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def from_text(text):
        Path("twinrun.toml").write_text(text)
        return load_settings()

    return from_text


def test_every_setting_is_documented():
    documented = re.findall(r"^\| `(\w+)` \|", (DOCS / "settings.md").read_text(), re.MULTILINE)
    assert sorted(documented) == sorted(Settings.model_fields)


def test_the_manuals_schedule_gives_a_run(load):
    [schedule] = load(EXAMPLE).schedules
    request = schedule.watch[0].order().request
    assert (request.name, request.args, request.compute_capability) == ("qwen3-30b", ["-tp", "2"], 10)


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("30 2 * * *", "30 25 * * *", r"schedules\[0\].cron: Bad hour"),
        ("Europe/Berlin", "Europe", "not a time zone"),
        ("release =", "# release =", "needs a `release`"),
        ("model =", "modle =", "did you mean `model`"),
    ],
)
def test_a_mistake_in_a_schedule_is_named(load, old, new, said):
    with pytest.raises(BadInput, match=said):
        load(EXAMPLE.replace(old, new))


def test_a_key_of_the_settings_library_is_unknown(load):
    with pytest.raises(BadInput, match="_env_prefix: unknown key"):
        load("_env_prefix = 1")


@pytest.mark.parametrize("url", ["sqlite://", "sqlite:///:memory:"])
def test_a_database_in_memory_is_refused(url):
    with pytest.raises(BadInput, match="sqlite:///FILE"):
        connect(Settings(database_url=url))
