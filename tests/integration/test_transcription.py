"""The transcription suite against a scripted server. `test_demo.py` runs it on real vLLM."""

import base64
import email
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
import soundfile

from twinrun.errors import BadInput
from twinrun.records.targets import SuiteSpec
from twinrun.suites import build_suites
from twinrun.suites.audio.recordings import download, find_recordings
from twinrun.suites.client import Client
from twinrun_service.jobs import workplace_for

WORDS = [f"word{number}" for number in range(100)]
TEXT = " ".join(WORDS)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.answer({"data": [{"id": "asr"}]})

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.path == "/v1/audio/transcriptions":
            form = email.message_from_bytes(
                f"Content-Type: {self.headers['Content-Type']}\n\n".encode() + body
            )
            parts = {
                part.get_param("name", header="content-disposition"): part for part in form.get_payload()
            }
            self.server.asked.append({name: part.get_payload(decode=True) for name, part in parts.items()})
            self.answer({"text": self.server.text})
        elif self.path == "/v1/chat/completions":
            self.server.asked.append(json.loads(body))
            self.answer({"choices": [{"message": {"content": self.server.text}}]})
        else:
            self.send_error(404)

    def answer(self, reply):
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    def log_message(self, *_):
        pass


@contextmanager
def answering(text):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.text, server.asked, server.url = text, [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "recordings"
    folder.mkdir()
    for number in range(5):
        soundfile.write(folder / f"{number}.flac", np.full(40 * 8000, number / 10), 8000)
        (folder / f"{number}.txt").write_text(TEXT)
    return folder


def transcribed(bench, folder, text, **spec):
    workplace = workplace_for(bench.settings, "run")
    [suite] = build_suites(
        [SuiteSpec(name="transcription", data=str(folder), limit=1, **spec)], workplace, print
    )
    with answering(text) as server, Client(server.url, api_key=None, model="asr", timeout=30) as client:
        [sample] = suite.ask(client, suite.questions)
    if not sample.error:
        assert (workplace.artifacts / sample.detail["clip"]).read_bytes() == (folder / "0.flac").read_bytes()
    return sample, server.asked[0]


def test_errors_are_counted_where_they_are(bench, folder):
    answer = " ".join(["Word0,", "extra", *WORDS[1:55], "wrong", *WORDS[56:90]])
    sample, asked = transcribed(bench, folder, answer, language="en")
    assert sample.scores == {"wer": 0.12, "late_wer": 0.22}
    assert [tuple(part.values()) for part in sample.detail["by_position"]] == [
        (0, 25, 1),
        (10, 25, 0),
        (20, 25, 1),
        (30, 25, 10),
    ]
    assert sample.detail["reference"] == TEXT
    assert asked.pop("file") == (folder / "0.flac").read_bytes()
    assert asked == dict(
        model=b"asr", language=b"en", temperature=b"0", seed=b"1234", response_format=b"json"
    )


@pytest.mark.parametrize("chat", [False, True])
def test_no_text_is_a_failed_request_and_an_empty_one_is_wrong(bench, folder, monkeypatch, chat):
    monkeypatch.setattr("twinrun.suites.client._PAUSES", ())
    [(absent, _), (empty, _)] = (transcribed(bench, folder, text, chat=chat) for text in (None, ""))
    assert ("with no text" in absent.error, absent.scores, empty.scores["wer"]) == (True, {}, 1)


def test_chinese_is_counted_in_characters(bench, folder):
    (folder / "0.txt").write_text("今天天气很好。我们去公园")
    sample, _ = transcribed(bench, folder, "今天天气真好我们去公园")
    assert (sample.scores["wer"], sample.detail["error_unit"]) == (pytest.approx(1 / 11), "character")


def test_by_chat_the_recording_is_input_audio(bench, folder):
    sample, asked = transcribed(bench, folder, TEXT, chat=True)
    audio = asked["messages"][0]["content"][0]["input_audio"]
    assert (base64.b64decode(audio["data"]), audio["format"]) == ((folder / "0.flac").read_bytes(), "flac")
    assert (sample.scores["wer"], asked["modalities"], asked["temperature"]) == (0, ["text"], 0)


def test_a_reply_that_is_no_text_is_a_failed_request(bench, folder):
    sample, _ = transcribed(bench, folder, 7)
    assert (sample.scores, "unlike vLLM's" in sample.error) == ({}, True)


CUT = " ".join(WORDS[:75])


@pytest.mark.parametrize(
    ("before", "after", "limit", "verdict", "reason"),
    [
        (TEXT, TEXT, None, "no_harm", "1 pt on transcription"),
        (TEXT, CUT, None, "regressed", "+25.00 pt"),
        (CUT, TEXT, None, "improved", "-25.00 pt"),
        (TEXT, CUT, 1, "undecided", "at least 5"),
        (TEXT, "", None, "broke", "100% of the words"),
        (TEXT, "la " * 900, None, "broke", "100% of the words"),
        ("", "", None, "still_broken", "100% of the words"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_verdicts(bench, folder, before, after, limit, verdict, reason):
    with answering(before) as one, answering(after) as other:
        arms = dict(before={"image": one.url}, after={"image": other.url}, image=None, model=None, args="")
        target = bench.target(
            **arms, suites=["transcription"], protocol={"data": str(folder), "limit": limit}
        )
    assert (target.verdict, reason in target.reason) == (verdict, True), target.reason
    if verdict == "regressed":
        assert target.suites[0].figures["first_worse_s"] == 30


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("0.txt", None, "has no transcript"),
        ("0.txt", b"...", "holds no words"),
        ("0.flac", b"", "holds no sound"),
        ("0.flac", b"<html>", "is not WAV, FLAC, Ogg or MP3"),
    ],
)
def test_a_bad_recording_is_named(folder, name, content, message):
    (folder / name).unlink()
    if content is not None:
        (folder / name).write_bytes(content)
    with pytest.raises(BadInput, match=message):
        find_recordings(str(folder), None, folder, print)


def test_the_suite_needs_recordings(bench, tmp_path):
    with pytest.raises(BadInput, match="needs `data`"):
        bench.run(suites=["transcription"])
    with pytest.raises(BadInput, match="There is no folder"):
        find_recordings("audiofolder", None, tmp_path, print)


@pytest.mark.slow
def test_a_data_set_in_the_hubs_layout_becomes_a_folder(folder, tmp_path):
    rows = [
        {"audio": {"bytes": (folder / f"{number}.flac").read_bytes(), "path": "a.flac"}, "sentence": text}
        for number, text in enumerate(["One two.", "", "Three.", "Four."])
    ]
    features = {"audio": {"_type": "Audio"}, "sentence": {"_type": "Value", "dtype": "string"}}
    table = pyarrow.Table.from_pylist(
        rows, metadata={"huggingface": json.dumps({"info": {"features": features}})}
    )
    source, copy = tmp_path / "set", tmp_path / "copy"
    source.mkdir(), copy.mkdir()
    pyarrow.parquet.write_table(table, source / "validation.parquet")
    download(f"{source}::validation", 2, copy, print)
    found = find_recordings(str(copy), None, tmp_path, print)
    assert [(recording.text, recording.duration_s) for recording in found] == [
        ("One two.", 40),
        ("Three.", 40),
    ]
    with pytest.raises(BadInput, match="is no data set"):
        download(str(source), 2, copy, print)
