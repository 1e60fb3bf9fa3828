import json
import socket

import pyarrow
import pyarrow.parquet
import pytest

from tests import standin
from twinrun.errors import BadInput, Unreachable
from twinrun.suites import gsm8k, gsm8k_available

ROW = {"question": "Zoë has 2\u2028pears. How many?", "answer": "Two.\n#### 2"}
LINE = json.dumps(ROW, ensure_ascii=False)


@pytest.fixture
def folder(tmp_path):
    return standin.write_problems(tmp_path / "données", test=2, train=2)


@pytest.fixture
def hub_cache(monkeypatch, tmp_path):
    """An empty cache, and a hub that refuses connections."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}/{{repo_id}}/{{revision}}/{{filename}}"
        monkeypatch.setattr("huggingface_hub.constants.HUGGINGFACE_CO_URL_TEMPLATE", url)
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
        yield tmp_path


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_reads_a_file_as_windows_saves_it(folder, encoding):
    (folder / "test.jsonl").write_bytes(f"{LINE}\r\n\r\n{LINE}".encode(encoding))
    assert gsm8k.load(folder)["test"] == [ROW, ROW]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "holds no problems"),
        (f"{LINE}\n{LINE[:-9]}", "test.jsonl, line 2 is not JSON"),
        ('{"question": "Why?"}', "line 1 needs a `question`, and an `answer`"),
        ('{"question": "Why?", "answer": "2"}', "ends in `#### `"),
    ],
)
def test_names_what_is_wrong_with_a_file(folder, text, said):
    (folder / "test.jsonl").write_text(text, encoding="utf-8")
    with pytest.raises(BadInput, match=said):
        gsm8k.load(folder)


def test_a_wrong_folder_is_an_error_and_no_reason_to_fall_back(folder):
    assert gsm8k_available(folder)
    with pytest.raises(BadInput, match="TWINRUN_GSM8K_DIR"):
        gsm8k_available(folder / "typo")


def test_without_the_hub_it_names_the_setting(hub_cache):
    assert not gsm8k_available(None)
    with pytest.raises(Unreachable, match="TWINRUN_GSM8K_DIR"):
        gsm8k.load(None)


def test_the_hubs_cached_copy_needs_no_network(hub_cache):
    repository = hub_cache / "datasets--openai--gsm8k"
    files = repository / "snapshots" / ("0" * 40) / "main"
    files.mkdir(parents=True)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text("0" * 40)
    for split in ("train", "test"):
        pyarrow.parquet.write_table(
            pyarrow.Table.from_pylist([ROW]), files / f"{split}-00000-of-00001.parquet"
        )
    assert gsm8k.load(None) == {"train": [ROW], "test": [ROW]}
