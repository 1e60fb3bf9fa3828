import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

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


def move_hub(monkeypatch, port):
    url = f"http://127.0.0.1:{port}/{{repo_id}}/{{revision}}/{{filename}}"
    monkeypatch.setattr("huggingface_hub.constants.HUGGINGFACE_CO_URL_TEMPLATE", url)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)


@pytest.fixture
def hub_cache(monkeypatch, tmp_path):
    """An empty cache, and a hub that refuses connections."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        move_hub(monkeypatch, closed.getsockname()[1])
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


def test_downloads_from_the_hub_once(hub_cache, monkeypatch):
    sink = pyarrow.BufferOutputStream()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist([ROW]), sink)
    data = sink.getvalue().to_pybytes()

    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(200)
            for header in (("X-Repo-Commit", "0" * 40), ("ETag", "a" * 40), ("Content-Length", len(data))):
                self.send_header(*header)
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(data)

    assert gsm8k.at_hand(None) is None
    with HTTPServer(("127.0.0.1", 0), Hub) as hub:
        move_hub(monkeypatch, hub.server_port)
        threading.Thread(target=hub.serve_forever, args=[0.01], daemon=True).start()
        downloaded = gsm8k.load(None)
        hub.shutdown()
    assert downloaded == gsm8k.load(None) == {"train": [ROW], "test": [ROW]}
