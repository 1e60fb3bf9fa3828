import copy
import os

import pytest
import yaml
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from twinrun.errors import BadInput
from twinrun.fixes.folders import FixFile
from twinrun.fixes.importing import Import, as_yaml, import_paths, import_text
from twinrun.records.documents import parse_document
from twinrun.records.targets import Hardware, SuiteSpec

GSM8K = {"model_name": "org/m", "accuracy_threshold": 0.9, "num_questions": 200, "num_fewshot": 5}
METRICS = [
    {"name": "exact_match,flexible-extract", "value": 0.7},
    {"name": "exact_match,strict-match", "value": 0.5},
]
HARNESS = {"model_name": "org/m", "tasks": [{"name": "gsm8k", "metrics": METRICS}], "limit": 250}
WORKLOAD = {"name": "m on/b200", "gpu": "B200", "num_gpus": 2, "vllm": {"model": "org/m"}}


def imported(document, **keys):
    return import_text(yaml.safe_dump(document | keys), "in/a.yaml")


def reasons(result):
    return {entry.key: entry.reason for entry in result.left_out}


def read_back(result):
    return parse_document("image: i\npatch: p\n" + as_yaml(result), FixFile, "out").targets


def test_a_gsm8k_file_is_asked_in_its_runners_manner_with_no_floor():
    result = imported(GSM8K, server_args="-tp 2 --x '{\"a\": 1}'", env={"A": 1}, max_concurrency=8)
    assert (result.target.name, result.target.model, result.target.env) == ("a", "org/m", {"A": "1"})
    assert result.target.args == ["-tp", "2", "--x", '{"a": 1}', "--trust-remote-code"]
    metric = "exact_match,flexible-extract"
    assert result.target.suites == [
        SuiteSpec(name="gsm8k", limit=200, shots=5, fixed_shots=True, metric=metric, concurrency=8)
    ]
    assert list(reasons(result)) == ["accuracy_threshold"]


def test_all_of_gsm8k_is_no_limit():
    assert imported(GSM8K, num_questions=1319).target.suites[0].limit is None


@pytest.mark.parametrize(
    "option",
    [
        "vllm serve org/m",
        "--model org/other",
        "--port=8000",
        "--api-key hush",
        "--hf_token hush",
        "--middleware https://me:hush@example.test/x",
        "--max-model-len $LENGTH",
        "--load-format dummy",
    ],
)
def test_arguments_that_a_target_cannot_hold_are_listed(option):
    result = imported(GSM8K, server_args=f"{option} --revision abc \\\n --trust-remote-code")
    assert (result.target.args, result.target.revision) == (["--trust-remote-code"], "abc")
    assert "server_args" in reasons(result)
    assert "hush" not in repr(result)


def test_variables_that_a_target_cannot_hold_are_listed():
    env = {"HF_TOKEN": "hush", "P": "http://me:hush@example.test", "Q": "hf_" + "hush" * 8, "R": "${HOME}/x"}
    env |= {"CUDA_VISIBLE_DEVICES": 0, "HF_HOME": "/x", "not a name": "x", "S": None, "T": [1]}
    result = imported(GSM8K, env=env | {"MAX_TOKENS": 7, "EMPTY": ""})
    assert result.target.env == {"MAX_TOKENS": "7", "EMPTY": ""}
    assert {f"env.{name}" for name in env} < set(reasons(result))
    assert "hush" not in repr(result)


def test_a_harness_file_gets_its_runners_defaults_and_its_floor():
    result = imported(HARNESS, num_fewshot=5)
    assert " ".join(result.target.args) == "--max-model-len 4096 --enforce-eager --generation-config vllm"
    assert result.target.suites == [SuiteSpec(name="gsm8k", limit=250, shots=5, floor=0.46)]
    assert list(reasons(result)) == ["tasks[0].metrics[0]", "--tp-size"]


def test_greedy_settings_keep_the_floor():
    result = imported(HARNESS, rtol=0.1, gen_kwargs="temperature=0,max_gen_toks=99", enforce_eager=False)
    assert (result.target.suites[0].floor, result.target.suites[0].max_tokens) == (0.45, 99)
    assert "--enforce-eager" not in result.target.args


@pytest.mark.parametrize(
    "keys",
    [
        {"apply_chat_template": True, "fewshot_as_multiturn": True},
        {"gen_kwargs": "until=END"},
        {"gen_kwargs": "until=a,b"},
        {"gen_kwargs": {"temperature": 0.6}},
        {"limit": 0.1},
        {"system_instruction": "Be brief."},
        {"tasks": [{"name": "mmlu_pro", "metrics": METRICS}]},
    ],
)
def test_a_score_from_another_protocol_is_no_floor(keys):
    result = imported(HARNESS, rtol=0.1, **keys)
    assert result.target.suites[0].floor is None
    assert {"tasks[0].metrics[1].value", "rtol"} < set(reasons(result))


def test_a_workload_keeps_its_json_and_its_hardware():
    args = """-tp 2 --x {"k":"v"} --b '{"k": 1}' --c="x y" """
    target = imported(WORKLOAD, vllm={"model": "org/m", "serve_args": args}).target
    assert target.args == ["-tp", "2", "--x", '{"k":"v"}', "--b", '{"k": 1}', "--c=x y"]
    assert target.name == "m-on-b200"
    assert target.hardware == Hardware(gpus=2, compute_capability=10, memory_gib=178)
    assert [suite.name for suite in target.suites] == ["loads", "logprobs"]


def test_a_benchmark_of_tool_calls_becomes_the_check_of_them_and_says_so():
    result = imported(WORKLOAD, bfcl={"test_categories": ["simple"]}, lm_eval={"tasks": [{"name": "gsm8k"}]})
    assert result.target.suites[1:] == [SuiteSpec(name="serving", checks=["tools"])]
    assert "does not run BFCL" in reasons(result)["bfcl"]


@pytest.mark.parametrize(("pinned", "image"), [(True, "org/i:1"), (False, None)])
def test_only_a_pinned_image_overrides_the_fixs(pinned, image):
    result = imported(WORKLOAD, vllm={"model": "org/m", "image": "org/i:1", "pin_image": pinned})
    assert (result.target.image, "vllm.image" in reasons(result)) == (image, not pinned)


def test_a_workloads_tasks_follow_lm_evals_precedence():
    tasks = [
        {"name": "gsm8k", "num_fewshot": 5, "model_args": {"num_concurrent": 4}},
        {"name": "aime25"},
        {"name": "ifeval", "chat": True, "gen_kwargs": {"max_gen_toks": 900, "top_p": 0.9}},
        *({"name": name} for name in ("gsm8k", "aime26", "probe", "./task.yaml")),
    ]
    shared = {"num_concurrent": 64, "max_gen_toks": 512}
    result = imported(WORKLOAD, lm_eval={"model_args": shared, "tasks": tasks})
    assert result.target.suites == [
        SuiteSpec(name="gsm8k", shots=5, concurrency=4, max_tokens=512),
        SuiteSpec(name="aime25", shots=0, concurrency=64),
        SuiteSpec(name="ifeval", shots=0, concurrency=64, max_tokens=900, chat=True),
    ]
    assert set(reasons(result)) == {
        "lm_eval.model_args.max_gen_toks",
        "lm_eval.tasks[2].gen_kwargs.top_p",
        *(f"lm_eval.tasks[{index}]" for index in range(3, 7)),
    }


@pytest.mark.parametrize(
    "document", [HARNESS | {"backend": "vllm-vlm"}, WORKLOAD | {"serving": {}}, GSM8K | {"model_name": "$M"}]
)
def test_what_twinrun_cannot_run_gives_no_target(document):
    result = imported(document)
    assert (result.target, list(reasons(result))) == (None, [None])


@pytest.mark.parametrize(
    ("document", "message"),
    [
        ({"steps": []}, "no known kind"),
        (GSM8K | {"model_name": None}, "model_name: is required"),
        (GSM8K | {"num_questions": "many"}, "num_questions: .*integer"),
        (GSM8K | {"server_args": "--x 'open"}, "server_args: .*no closing quotation"),
        (GSM8K | {"server_args": "-tp two"}, "server_args: .*whole number"),
        (HARNESS | {"tasks": ["gsm8k"]}, r"tasks\[0\]: "),
        (HARNESS | {"rtol": 8}, "rtol: must be between"),
        (WORKLOAD | {"vllm": {}}, "vllm.model: is required"),
    ],
)
def test_a_bad_file_names_its_cause(document, message):
    with pytest.raises(BadInput, match=f"in/a.yaml.*{message}"):
        imported(document)


def test_folders_and_lists_skip_what_they_cannot_use(tmp_path):
    (tmp_path / "sub").mkdir()
    for name, encoding in (("a.yaml", "utf-8-sig"), ("sub/A.yml", "utf-16"), ("sub/a-2.yaml", "utf-8")):
        (tmp_path / name).write_text(yaml.safe_dump(GSM8K), encoding=encoding, newline="\r\n")
    (tmp_path / "bad.yaml").write_text("a: [")
    (tmp_path / "models.txt").write_text("# small\na.yaml  \n\ngone.yaml")
    (tmp_path / "loop").symlink_to(tmp_path)
    os.mkfifo(tmp_path / "pipe.yaml")
    result = import_paths([tmp_path, tmp_path / "models.txt", tmp_path / "sub/../a.yaml"])
    assert [target.name for target in read_back(result)] == ["a", "A-3", "a-2"]
    skipped = {entry.file.rpartition("/")[2] for entry in result.left_out if entry.key is None}
    assert skipped == {"bad.yaml", "models.txt", "loop", "pipe.yaml", "gone.yaml"}


@given(st.text(), st.text(), st.text(st.sampled_from("a \\'\"\n#:{")))
def test_the_yaml_reads_back_whatever_the_text(key, value, word):
    quoted = word.replace("'", "'\"'\"'")
    keys = {"env": {"A": value, "B": "null"}, "server_args": f"--x '{quoted}'", f"x{key}": 1}
    result = Import([imported(GSM8K | keys)])
    assert read_back(result) == result.targets


# Two values for each key, which a target that carries the key tells apart.
NUMBER, SHARE, FLAG, WORD = (2, 3), (0.25, 0.5), (True, False), ("aa", "bb")
ARGS, ENV = ("-tp 2", "-tp 4"), {"A": NUMBER, "MY_TOKEN": WORD}
GEN_KWARGS = {"max_gen_toks": NUMBER, "temperature": (0, 1), "until": WORD}
MODEL_ARGS = dict.fromkeys(("num_concurrent", "max_gen_toks", "timeout", "max_length"), NUMBER)
TASK = {"name!": ("gsm8k", "aime25")}
KINDS = [
    {"model_name!": WORD, "accuracy_threshold!": SHARE, "server_args": ARGS, "env": ENV}
    | dict.fromkeys(("num_questions", "num_fewshot", "max_tokens", "max_concurrency", "seed"), NUMBER)
    | {"startup_max_wait_seconds": NUMBER, "temperature": (0, 1), "use_chat_completions": FLAG},
    {
        "model_name!": WORD,
        "tasks!": [TASK | {"metrics": [{"name!": (METRICS[1]["name"], "f1"), "value": SHARE}]}],
    }
    | dict.fromkeys(("limit", "max_model_len", "batch_size"), NUMBER)
    | dict.fromkeys(
        ("enforce_eager", "trust_remote_code", "apply_chat_template", "fewshot_as_multiturn"), FLAG
    )
    | dict.fromkeys(("kv_cache_dtype", "moe_backend", "tokenizer_mode"), WORD)
    | {"num_fewshot": (0, 5), "rtol": SHARE, "gen_kwargs": GEN_KWARGS, "env_vars": ENV},
    {
        "name!": WORD,
        "gpu": ("H100", "MI300X"),
        "num_gpus": NUMBER,
        "vllm!": {"model!": WORD, "image": WORD, "pin_image": FLAG, "serve_args": ARGS, "env": ENV},
        "lm_eval": {
            "model_args": MODEL_ARGS,
            "tasks": [
                TASK
                | {"num_fewshot": NUMBER, "chat": FLAG, "model_args": MODEL_ARGS, "gen_kwargs": GEN_KWARGS}
            ],
        },
    },
]


def draw_document(draw, shape, path, others):
    """Fills `others` with the value that each key did not get. A `!` marks a required key."""
    if isinstance(shape, tuple):
        value, others[path] = draw(st.permutations(shape))
        return value
    if isinstance(shape, list):
        return [draw_document(draw, shape[0], (*path, i), others) for i in range(draw(st.integers(1, 2)))]
    return {
        key.rstrip("!"): draw_document(draw, inner, (*path, key.rstrip("!")), others)
        for key, inner in (shape | {"novel": WORD}).items()
        if key.endswith("!") or draw(st.booleans())
    }


@pytest.mark.parametrize("shape", KINDS, ids=["gsm8k", "harness", "workload"])
# Shrinking a failure would take a minute, and the assertion names the key.
@settings(max_examples=30, phases=[Phase.generate])
@given(data=st.data())
def test_every_key_changes_the_target_or_is_listed(shape, data):
    others = {}
    document = draw_document(data.draw, shape, (), others)
    result = imported(document)
    for path, other in others.items():
        changed = parent = copy.deepcopy(document)
        for step in path[:-1]:
            parent = parent[step]
        parent[path[-1]] = other
        second = imported(changed)
        name = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path)[1:]
        listed = any(f"{name}.".startswith(f"{key}.") for key in (*reasons(result), *reasons(second)))
        assert listed or second.target != result.target, name


@pytest.mark.parametrize(
    ("document", "file", "says"),
    [
        ({"model_name": "m", "server_args": "-tp 2", "metric_threshold": 0.5}, "a.yaml", "metric_threshold"),
        ({"model_name": "m", "num_questions": 9, "depths": [1, 2]}, "a.yaml", "depths"),
        (GSM8K | {"dataset": "gpqa"}, "a.yaml", "`dataset` is gpqa"),
        (GSM8K, "vllm/tests/evals/mmmu/configs/a.yaml", "tests of mmmu"),
    ],
)
def test_another_benchmark_is_not_turned_into_gsm8k(document, file, says):
    result = import_text(yaml.safe_dump(document), file)
    assert result.target is None
    assert says in reasons(result)[None]
    assert "not a GSM8K test" in reasons(result)[None]


@pytest.mark.parametrize("document", [GSM8K | {"new_key": 1}, {"model_name": "m", "server_args": "-tp 2"}])
def test_where_gsm8k_is_a_guess_the_import_says_so(document):
    assert "GSM8K stands in its place" in reasons(imported(document))["the benchmark"]
    known = import_text(yaml.safe_dump(document), "tests/evals/gsm8k/configs/a.yaml")
    assert (known.target.suites[0].name, "the benchmark" in reasons(known)) == ("gsm8k", False)
