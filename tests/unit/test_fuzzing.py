"""Whatever a parser is given, it answers with a result or with an error that twinrun explains."""

import copy
import json
import re
import sys
from contextlib import chdir, suppress

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from twinrun import server_args
from twinrun.compare import compare
from twinrun.errors import BadInput, NodeFault
from twinrun.fixes.folders import load_fix
from twinrun.patches import apply_patch, parse_diff, parse_patch
from twinrun.runtimes.gpus import parse_gpus
from twinrun.statistics import Rule
from twinrun.suites.gsm8k import read_problems
from twinrun_service.settings import load_settings

DIFF = """\
diff --git a/vllm/a.py b/vllm/a.py
index 1234567..89abcde 100644
--- a/vllm/a.py
+++ b/vllm/a.py
@@ -1,2 +1,2 @@ def f():
 a = 1
-b = 2
+b = 3
\\ No newline at end of file
diff --git a/vllm/b c.py "b/vllm/\\303\\251.py"
similarity index 100%
rename from vllm/b c.py
rename to "vllm/\\303\\251.py"
diff --git a/vllm/new.py b/vllm/new.py
new file mode 100644
--- /dev/null
+++ b/vllm/new.py
@@ -0,0 +1 @@
+c = 1
diff --git a/docs/a.png b/docs/a.png
deleted file mode 100644
Binary files a/docs/a.png and /dev/null differ
"""
FIX = """\
image: &i vllm
patch: a.diff
targets:
  - &t {name: a, image: *i, args: "-tp 2", env: {A: 0.20}, hardware: {gpus: 1}}
  - <<: *t
    name: b
    suites: [{name: probe, script: a.diff, releases: {vllm: ==1}, limits: {x: {max: 1}}}]
"""
EDITS = """\
edits:
  - file: vllm/a.py
    find: b = 2
    replace: |
      b = (3, "x")
  - {file: vllm/a.py, in: f, optional: true, one_of: [{find: a, delete: true}, {after: c = 1}]}
"""
TOML = """\
margin = 0.20
home = "~/a"
[[nodes]]
name = "a"
url = "ssh://me@host:22"
gpus = [{name = "H100", count = 2, compute_capability = 9.0, memory_gib = 80}]
[[schedules]]
name = "n"
cron = "*/30 2-4 L * 1#2"
timezone = "Europe/Berlin"
image = "new"
release = "old"
watch = [{name = "w", model = "m", revision = 0.20, args = "-tp 2", env = {A = 1}}]
"""
ARGS = "--tensor-parallel 2 -pp=2 --served-model-name a --port 1 --no-enforce-eager --config ./a.yaml"
GPUS = "index, uuid\n0, GPU-a, NVIDIA H100, 9.0, 81559 MiB, [N/A], 580.1, Disabled\n"
PROBLEM = '{"question": "How many?", "answer": "Two.\\n#### 2"}\n'
ROW = {
    "doc_id": 0,
    "doc": {"q": "a"},
    "target": "b",
    "filter": "none",
    "metrics": ["acc", "word_perplexity"],
    "arguments": {"gen_args_0": {"arg_0": "a", "arg_1": {"temperature": 0.0}}},
    "resps": [["b"]],
    "acc": 1,
    "word_perplexity": [-3.5, 2],
}
RESULTS = {
    "results": {"t": {"acc,none": 1.0}},
    "configs": {"t": {"metric_list": [{"metric": "acc", "aggregation": "mean"}]}},
    "group_subtasks": {"g": ["t"]},
    "higher_is_better": {"t": {"acc": True}},
    "n-samples": {"t": {"effective": 3}},
    "n-shot": {"t": 5},
    "config": {"model_args": "max_length=9", "gen_kwargs": None},
}
ODD = [
    *"\0\n\r\t \"'\\[]{}#*-.²é\ufeff\u2028",
    *["", "0", "-1", "1e308", "nan", "9" * 5000, "x" * 300, "\x1b[0m", "/dev/null", "../", '"\\0"', "true"],
]
YAML_TAGS = [f"!!{tag} " for tag in ("bool", "int", "float", "timestamp", "binary", "set", "map", "omap")]
ODD_VALUES = [
    None,
    True,
    -1,
    0,
    1e308,
    -1e308,
    10**400,
    float("nan"),
    float("inf"),
    "",
    "\ud800",
    "1",
    [],
    {},
]
JSON = st.recursive(
    st.sampled_from(ODD_VALUES),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["a", "\ud800"]), inner),
    max_leaves=3,
)
thorough = settings(max_examples=150)


@st.composite
def mutated(draw, text, odd=ODD):
    """With lines or words dropped, moved or replaced, and perhaps cut short."""
    for _ in range(draw(st.integers(1, 3))):
        parts = re.findall(draw(st.sampled_from([r".*\n|.+", r"\w+|\W"])), text) or [""]
        at = draw(st.integers(0, len(parts) - 1))
        new = draw(st.sampled_from(parts) | st.sampled_from(odd) | st.text(max_size=3))
        parts[at : at + draw(st.sampled_from([0, 1, 1, 1, 3, len(parts)]))] = [new]
        text = "".join(parts)
    return text


def texts(text, odd=ODD):
    return st.one_of(mutated(text, odd), mutated(text, odd), mutated(text, odd), st.text())


def files(text, odd=ODD):
    return texts(text, odd).map(str.encode) | st.binary()


@st.composite
def altered(draw, document):
    """With one value, at any depth, replaced."""
    holder = document = copy.deepcopy(document)
    while True:
        key = draw(st.sampled_from(list(holder) if isinstance(holder, dict) else range(len(holder))))
        if not isinstance(holder[key], dict | list) or draw(st.integers(0, 3)) == 3:
            holder[key] = draw(JSON)
            return document
        holder = holder[key]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fuzzed")
    (folder / "a.diff").touch()
    return folder


def apply(patch):
    return apply_patch(patch, dict.fromkeys(patch.paths) | {"vllm/a.py": b"a = 1\nb = 2"})


def compared(folder, rows, results, name=""):
    for arm in ("before", "after"):
        (folder / arm).mkdir(exist_ok=True)
        (folder / arm / "samples_t.jsonl").write_text("\n".join(rows), "utf-8")
        dated = results.replace("{", f'{{"date": "{arm}", ', 1)
        (folder / arm / "results.json").write_text(dated, "utf-8")
    return compare(folder / "before" / name, folder / "after" / name, Rule(), tolerance=0.1)


def rows_like(row):
    return [json.dumps({**row, "doc_id": doc_id}) for doc_id in (1, 2)] + [json.dumps(row)]


def test_the_seeds_are_sound(folder):
    (folder / "fix.yaml").write_text(FIX)
    (folder / "twinrun.toml").write_text(TOML)
    with chdir(folder):
        assert load_settings().schedules
    assert load_fix(folder).file.targets
    assert apply(parse_diff(DIFF, "a.diff")).status == "drifted"
    assert apply(parse_patch([("a.yaml", EDITS)])).status == "applies"
    assert compared(folder, rows_like(ROW), json.dumps(RESULTS)).deltas
    assert parse_gpus(GPUS)


@settings(max_examples=400)
@given(texts(DIFF))
@example("new file mode 100644\n")
@example("+++ b/vllm/a.py\n")
@example("--- a/vllm/a.py\n+++ b/vllm/a.py\n\\ No newline at end of file\n")
def test_diffs(text):
    with suppress(BadInput):
        apply(parse_diff(text, "a.diff"))


@thorough
@given(texts(EDITS, ODD + YAML_TAGS))
@example("edits: !!bool x")
@example("edits: !!timestamp x")
@example("edits: !!int ''")
@example("edits: !!map [a]")
@example('edits: "\\UFFFFFFFF"')
def test_edits(text):
    with suppress(BadInput):
        apply(parse_patch([("a.yaml", text)]))


@thorough
@given(files(FIX, ODD + YAML_TAGS))
@example(FIX.replace("a.diff", '"\\0"').encode())
@example(FIX.replace("a.diff", "x" * 300).encode())
def test_fixes(folder, data):
    (folder / "fix.yaml").write_bytes(data)
    with suppress(BadInput):
        load_fix(folder)


@thorough
@given(files(TOML))
@example(TOML.replace("80", "1e308").encode())
@example(TOML.replace("*/30", "²").encode())
def test_settings(folder, data):
    (folder / "twinrun.toml").write_bytes(data)
    with chdir(folder), suppress(BadInput):
        load_settings()


@given(texts(ARGS))
def test_server_arguments(text):
    args = text.split(" ")
    server_args.name_other_files(args, server_args.without_secrets({"A": text}))
    for read in (server_args.without_ours, server_args.served_name, server_args.gpus_needed):
        with suppress(BadInput):
            read(args)


@given(texts(GPUS))
@example(GPUS + "x" * 200_000)
def test_nvidia_smi(text):
    with suppress(NodeFault):
        parse_gpus(text)


@given(files(PROBLEM))
def test_problems(folder, data):
    (folder / "test.jsonl").write_bytes(data)
    with suppress(BadInput):
        read_problems(folder / "test.jsonl")


@thorough
@given(altered(ROW).map(rows_like) | texts(json.dumps(ROW)).map(lambda text: [text]))
@example(rows_like(ROW | {"acc": 1e308}))
def test_lm_eval_rows(folder, rows):
    with suppress(BadInput):
        compared(folder, rows, json.dumps(RESULTS))


@thorough
@given(altered(RESULTS).map(json.dumps) | texts(json.dumps(RESULTS)), st.sampled_from(["", "results.json"]))
@example(json.dumps(RESULTS | {"results": {"t": {"acc,none": 10**400}}}), "")
def test_lm_eval_results(folder, text, name):
    with suppress(BadInput):
        compared(folder, rows_like(ROW), text, name)


def test_a_row_that_is_nested_almost_too_deeply_to_read(folder):
    for depth in range(sys.getrecursionlimit(), 0, -1):
        row = f'{{"doc_id": 0, "acc": 1, "doc": {"[" * depth}{"]" * depth}}}'
        with suppress(BadInput):
            assert compared(folder, [row], json.dumps(RESULTS)).deltas
            break
