"""Each kind of file, saved in each way that people save it."""

import json
import time
import wave
from pathlib import Path

import pytest

from twinrun.compare.rows import read_answers
from twinrun.diagnosis import diagnose
from twinrun.errors import BadInput
from twinrun.files.text import MIB, read_text
from twinrun.fixes.folders import load_fix
from twinrun.patches import parse_diff, read_patch
from twinrun.suites.audio import recordings, scripts
from twinrun_service.settings import load_settings

WAYS = {
    "plain": lambda text: text.encode(),
    "notepad": lambda text: text.rstrip().replace("\n", "\r\n").encode("utf-8-sig"),
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "big-endian": lambda text: f"\ufeff{text}".encode("utf-16-be"),
}
FIX = "image: i\npatch: é.yaml\ntargets:\n- {name: 0.20, args: [--seed, 010, 1e3], env: {A: 1.10, B: off}}\n"
EDITS = "edits:\n- file: vllm/é.py\n  find: 0.20\n  replace: |\n    (0.10,\n     'é')\n"
SCHEDULE = """\
[[schedules]]
name = "nuit"
cron = "30 2 * * *"
image = "new"
release = "old"
fixes = ["a"]
[[schedules.watch]]
name = "w"
model = "modèle"
"""
PROSE = "Café au lait,\ntwo cups."
BUG = "TypeError: f() got an unexpected keyword argument 'é'"
LOG = f'Traceback (most recent call last):\n  File "/é/vllm/a.py", line 1, in g\n    f(é=1)\n{BUG}\n'


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (place := tmp_path / "Données [新] 1").mkdir()
    monkeypatch.chdir(place)
    return place


@pytest.fixture(params=WAYS)
def save(request, folder):
    def saved(name, text):
        (folder / name).write_bytes(WAYS[request.param](text))
        return folder / name

    return saved


def settings_of(text):
    Path("twinrun.toml").write_text(text, "utf-8")
    return load_settings()


def fix_of(text):
    Path("fix.yaml").write_text(text, "utf-8")
    return load_fix(".")


def transcript_of(folder, name="é.wav"):
    with wave.open(str(folder / name), "wb") as sound:
        sound.setparams((1, 2, 16_000, 0, "NONE", ""))
        sound.writeframes(bytes(3200))
    [found] = recordings.find_recordings(str(folder), None, folder, print)
    return found.text


def test_a_fix_and_its_edits(save):
    save("é.yaml", EDITS)
    fix = load_fix(save("fix.yaml", FIX))
    [target] = fix.file.targets
    assert (target.name, target.args) == ("0.20", ["--seed", "010", "1e3"])
    assert target.env == {"A": "1.10", "B": "off"}
    [edit] = read_patch(fix.patch_paths).steps[0].edits
    assert (edit.file, edit.find, edit.replace) == ("vllm/é.py", "0.20", "(0.10,\n 'é')")


def test_settings(save, folder):
    save("twinrun.toml", f'margin = 0.20\nfixes_dir = "é"\n{SCHEDULE}args = """\n-tp 2\n--seed 1"""\n')
    settings = load_settings()
    [watch] = settings.schedules[0].watch
    assert (settings.margin, settings.fixes_dir) == (0.2, folder / "é")
    assert (watch.model, watch.args) == ("modèle", ["-tp", "2", "--seed", "1"])


@pytest.mark.parametrize("typed", ["0.20", "1.0", "1234e56", "1234567", "-1", "true", "2026-03-04"])
def test_unquoted_text_in_settings_keeps_its_spelling(typed):
    text = f'{SCHEDULE}revision = {typed}\nargs = ["--x", {typed}]\nenv = {{A = {typed}}}\nlimit = 1e3\n'
    [watch] = settings_of(text).schedules[0].watch
    assert (watch.revision, watch.args, watch.env) == (typed, ["--x", typed], {"A": typed})
    assert watch.limit == 1000


@pytest.mark.parametrize("typed", ["0x1F", "1_000", "+1", "010", "0.20.1", "10:11:12.50"])
def test_a_spelling_that_toml_loses_or_forbids_asks_for_quotes(typed):
    with pytest.raises(BadInput, match="in quotes"):
        settings_of(f"{SCHEDULE}revision = {typed}\n")


def test_transcripts_and_scripts(save, folder):
    save("é.txt", PROSE + "\n")
    assert [transcript_of(folder)] == scripts.from_folder(str(folder), 1) == [PROSE]


@pytest.mark.parametrize(
    "data",
    [
        f"\x1b[38;5;196m{PROSE}\x1b[0m\x1b[K\n".encode(),
        b"".join(line.encode("utf-8-sig") for line in PROSE.splitlines(keepends=True)),
        PROSE.replace("\n", "\r").encode(),
        "Café au lait,\n".encode() + "two cups.\r\n".encode("utf-16-le"),
    ],
    ids=["coloured", "joined", "carriage returns", "appended by powershell"],
)
def test_what_is_not_words_is_not_spoken(folder, data):
    Path("é.txt").write_bytes(data)
    assert [transcript_of(folder)] == scripts.from_folder(str(folder), 1) == [PROSE]


def test_a_folder_from_a_recorder_or_a_mac(folder):
    Path("A.TXT").write_text(PROSE, "utf-8")
    Path("._A.txt").write_bytes(b"\0\5\26\7\0\2\0\0Mac OS X")
    assert scripts.from_folder(str(folder), 2) == [transcript_of(folder, "A.WAV")] * 2 == [PROSE] * 2


def test_a_legacy_encoding_is_named(folder):
    Path("a.txt").write_text(PROSE, "cp1252")
    with pytest.raises(BadInput, match=r"a\.txt is not UTF-8"):
        scripts.from_folder(str(folder), 1)


def test_a_coloured_diff_without_hunks(save):
    lines = [
        "diff --git a/v/a.py b/v/é.py",
        "similarity index 100%",
        "rename from v/a.py",
        "rename to v/é.py",
    ]
    patch = read_patch([save("é.diff", "".join(f"\x1b[1m{line}\x1b[m\n" for line in lines))])
    assert patch == parse_diff("\n".join(lines), "plain")
    assert patch.paths == ["v/a.py", "v/é.py"]


def test_samples(save):
    rows = "".join(json.dumps({"doc_id": n, "doc": "é", "acc": n}, ensure_ascii=False) + "\n" for n in (0, 1))
    assert read_answers(save("samples_é.jsonl", rows)).scores == {"acc,none": {0: 0, 1: 1}}


def test_a_log(save):
    found = diagnose(read_text(save("é.log", LOG), limit=MIB))
    assert (found.cause, found.line, found.line_number) == ("code", BUG, 4)


@pytest.mark.parametrize(
    "stamp",
    [
        "Mar 04 10:11:12 ",
        "10:11:12 ",
        "10:11:12.123456 ",
        "1772619072.123456 ",
        "[2026-03-04 10:11:12] ",
        "2026-03-04T10:11:12+0000 node vllm[7]: ",
        "Mar 04 10:11:12.123456 node vllm[7]: ",
        "[   12.345678] node vllm[7]: ",
        "03/04/2026 10:11:12 ",
        "3/4/2026 10:11:12 AM ",
        "04.03.2026 10:11:12 ",
        "Wed Mar  4 10:11:12 UTC 2026 ",
    ],
)
def test_timestamps_on_a_log(stamp):
    found = diagnose("".join(stamp + line for line in LOG.splitlines(keepends=True)))
    assert found == diagnose(LOG)


@pytest.mark.parametrize(
    ("read", "text", "meant"),
    [
        (settings_of, "margn = 0.1", "margin"),
        (settings_of, '[[nodes]]\nname = "a"\nssh-key = "k"', "ssh_key"),
        (settings_of, "MARGIN_ = 0.1", "margin"),
        (fix_of, FIX.replace("env", "ENV"), "env"),
    ],
    ids=range(4),
)
def test_a_mistyped_key_gets_a_suggestion(read, text, meant):
    with pytest.raises(BadInput, match=f"did you mean `{meant}`"):
        read(text)


@pytest.mark.parametrize(
    ("read", "text", "said"),
    [
        (settings_of, "#" * (MIB + 1), "limit of 1 MiB"),
        (settings_of, "a = " + "[" * 5000, "limit of 32 levels"),
        (settings_of, "a." * 3000 + "a = 1", "limit of 32 levels"),
        (settings_of, "a = {" + "'a' . " * 3000 + "a = 1}", "limit of 32 levels"),
        (settings_of, "margin = " + "1" * 5000, "too large"),
        (settings_of, "".join(f"key{n} = 1\n" for n in range(1000)), "and 980 more"),
        (fix_of, "#" * (MIB + 1), "limit of 1 MiB"),
    ],
    ids=range(7),
)
def test_past_a_limit_the_refusal_is_quick(read, text, said):
    began = time.process_time()
    with pytest.raises(BadInput, match=said):
        read(text)
    assert time.process_time() - began < 2
