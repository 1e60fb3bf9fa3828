import json
import subprocess
import sys
import tomllib
from importlib.util import find_spec
from pathlib import Path
from statistics import fmean

import pytest

from tests import standin
from tests.conftest import suites_for
from tests.standin.vllm.model import COLLAPSES, logprob
from tests.standin.vllm.server import encode
from twinrun.errors import BadInput
from twinrun.records.targets import SuiteSpec
from twinrun.suites import require_suite
from twinrun.suites.caveats import mtp_note
from twinrun.suites.client import Client, Reply

STRICT, FLEXIBLE = "exact_match,strict-match", "exact_match,flexible-extract"
GSM8K_FILE = Path(find_spec("lm_eval").origin).parent / "tasks" / "gsm8k" / "gsm8k.yaml"
# The command's own code, spared the ten seconds in which it indexes tasks that are not asked for.
LM_EVAL = """
from lm_eval.__main__ import cli_evaluate
from lm_eval.tasks._index import TaskIndex
TaskIndex._iter_yaml_files = staticmethod(lambda root: [])
cli_evaluate()
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return standin.write_problems(tmp_path_factory.mktemp("gsm8k"), test=12, train=8)


@pytest.fixture
def build(folder):
    return lambda name="gsm8k", data=folder, **spec: suites_for([SuiteSpec(name=str(name), **spec)], data)[0]


@pytest.fixture
def server():
    with standin.serve() as server:
        yield server


@pytest.fixture
def ask(server):
    with Client(server.url, api_key=None, model=server.model, timeout=30, alive=lambda: False) as client:
        yield lambda suite, questions=None: list(suite.ask(client, questions or suite.questions))


@pytest.fixture
def task_file(tmp_path, folder, monkeypatch):
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("datasets.config.HF_HUB_OFFLINE", True)

    def write(task="mine", **config):
        files = {split: str(folder / f"{split}.jsonl") for split in ("train", "test")}
        data = {"dataset_path": "json", "dataset_name": None, "dataset_kwargs": {"data_files": files}}
        path = tmp_path / f"{task}.yaml"
        path.write_text(json.dumps({"include": str(GSM8K_FILE), "task": task, **data, **config}))
        return path

    return write


def logged(folder):
    [results], [samples] = folder.rglob("results_*.json"), folder.rglob("samples_*.jsonl")
    with samples.open(encoding="utf-8") as file:
        return json.loads(results.read_text())["results"]["gsm8k"], [json.loads(line) for line in file]


def assert_same_as_lm_eval(samples, results, rows):
    assert len(rows) == 2 * len(samples)
    for row in rows:
        sample, prompt = samples[row["doc_id"]], row["arguments"]["gen_args_0"]["arg_0"]
        assert prompt in (sample.prompt, [sample.prompt])
        assert [sample.detail["extracted"][row["filter"]]] == row["filtered_resps"]
        assert sample.scores[f"exact_match,{row['filter']}"] == row["exact_match"]
    for metric in (STRICT, FLEXIBLE):
        assert 0 < fmean(sample.scores[metric] for sample in samples) == results[metric] < 1


def test_requests_and_scores_equal_those_of_the_lm_eval_command(build, server, ask, task_file, tmp_path):
    server.faults.accuracy = 0.6
    model = (
        f"model=standin,base_url={server.url}/v1/completions,tokenizer_backend=None,tokenized_requests=False"
    )
    arguments = ["--model", "local-completions", "--model_args", model, "--tasks", task_file("gsm8k")]
    subprocess.run(
        [sys.executable, "-c", LM_EVAL, "run", *arguments, "--log_samples", "--output_path", "out"],
        cwd=tmp_path,
        env={"HF_HOME": str(tmp_path), "HF_HUB_OFFLINE": "1", "PATH": ""},
        check=True,
    )
    assert_same_as_lm_eval(ask(build()), *logged(tmp_path / "out"))
    theirs, ours = (
        sorted(half, key=lambda body: body["prompt"]) for half in (server.requests[:12], server.requests[12:])
    )
    assert ours == theirs


@pytest.mark.parametrize("checkpoint", ["bf16", "nvfp4"])
def test_real_answers_by_chat_score_as_lm_eval_scored_them(build, reference_data, checkpoint):
    results, rows = logged(reference_data / "lm-eval" / checkpoint)
    answers = {f"Question: {row['doc']['question']}\nAnswer:": row["resps"][0][0] for row in rows}

    class Replay:
        def chat(self, messages, **_):
            return Reply(answers[messages[-1]["content"]], "stop")

    suite = build(data=reference_data / "gsm8k", chat=True, fixed_shots=True, limit=160)
    samples = list(suite.ask(Replay(), suite.questions))
    assert_same_as_lm_eval(samples, results, rows)
    assert suite.failure(samples) is None


def test_metrics_keep_lm_evals_names(build):
    assert [(m.name, m.primary) for m in build().metrics] == [(STRICT, True), (FLEXIBLE, False)]
    assert [m.name for m in build(metric=FLEXIBLE).metrics if m.primary] == [FLEXIBLE]


def test_a_prompt_does_not_depend_on_what_else_is_asked(build, ask):
    whole = build()
    prompts = {s.question: s.prompt for s in ask(whole, [*whole.questions, *whole.spare_questions])}
    for sample in ask(build(), ["train/5", "7", "train/2"]) + ask(build(limit=3)):
        assert sample.prompt == prompts[sample.question]


@pytest.mark.parametrize(("spec", "count"), [({}, 8), ({"fixed_shots": True}, 3), ({"shots": 0}, 8)])
def test_a_spare_question_is_never_among_its_own_shots(build, ask, spec, count):
    suite = build(**spec)
    assert len(suite.spare_questions) == count
    for sample in ask(suite, suite.spare_questions):
        asked = [line for line in sample.prompt.split("\n") if line.startswith("Question:")]
        assert len(set(asked)) == len(asked) == spec.get("shots", 5) + 1
        assert sample.scores[STRICT] == 1


def test_a_limit_leaves_no_spare_questions(build):
    suite = build(limit=2)
    assert (suite.questions, suite.spare_questions) == (["0", "1"], [])


def test_a_failed_request_is_not_a_wrong_answer(build, server, ask):
    server.faults.errors = 1
    suite = build()
    samples = ask(suite)
    assert all("HTTP 500" in sample.error and sample.prompt and not sample.scores for sample in samples)
    assert suite.failure(samples) is None


def test_a_stop_string_in_the_reasoning_does_not_end_the_answer(build, server, ask):
    server.faults.thinking = "Question: what is asked? A sum, not #### 1."
    [sample] = ask(build(chat=True, limit=1))
    assert (sample.reasoning, sample.scores[STRICT]) == (server.faults.thinking, 1)


def test_thinking_left_in_the_answer_is_set_apart_and_the_answer_stopped(build, ask, monkeypatch):
    text = "<think>Question: #### 1</think>\n\n#### 2\nQuestion: #### 3"
    monkeypatch.setattr("tests.standin.vllm.model.answer", lambda *_: text)
    [sample] = ask(build(chat=True, limit=1))
    assert (sample.reasoning, sample.answer) == ("Question: #### 1", "#### 2\n")


def test_thinking_that_the_token_limit_cuts_off_is_named(build, server, ask):
    server.faults.thinking = COLLAPSES["endless"][:150]
    suite = build(chat=True, max_tokens=40)
    failure = suite.failure(ask(suite))
    assert (failure.kind, failure.diagnosis.cause) == ("cut_off", "config")
    assert "max_tokens" in failure.diagnosis.hint
    assert all(sample.scores[STRICT] for sample in ask(build(chat=True, max_tokens=40, thinking=False)))


def test_the_figures_count_symptoms_on_both_arms(build, server, ask):
    suite = build()
    before = ask(suite)
    server.faults.collapse = "repeat"
    after = ask(suite)
    assert "12 of 12 answers repeat one token" in suite.failure(after, before).diagnosis.line
    figures = suite.describe(before, after)
    assert (figures["same_answer"], figures["symptoms"][0]) == (
        0,
        {"symptom": "stuck", "before": 0, "after": 1},
    )


def test_passes_and_repeats_share_no_seed_and_the_arms_share_all(build, server, task_file):
    suite = build(task_file(repeats=3, generation_kwargs={"temperature": 0.7, "seed": 7}), limit=1)
    for _ in ("before", "after"):
        with Client(server.url, api_key=None, model=server.model, timeout=30) as client:
            for number in (1, 2, 3):
                list(suite.ask(client.for_pass(number), suite.questions))
    seeds = [body["seed"] for body in server.requests]
    assert (seeds[:3], len(set(seeds)), seeds[9:]) == ([7, 8, 9], 9, seeds[:9])


@pytest.mark.parametrize("garble", ["no_spaces", "byte_marks", "control_tokens", "stray_script"])
def test_garbled_answers_are_found_though_every_one_is_right(build, server, ask, garble):
    suite = build()
    before = ask(suite)
    server.faults.garble = garble
    after = ask(suite)
    assert all(sample.scores[STRICT] for sample in after)
    assert [(d.symptom, d.after, d.beyond_noise) for d in suite.damage(before, after)] == [(garble, 12, True)]


def test_an_end_token_that_the_task_stops_at_has_still_leaked(build, ask, monkeypatch):
    suite = build(chat=True)
    before = ask(suite)
    monkeypatch.setattr("tests.standin.vllm.model.answer", lambda *_: "It is one.\n#### 1<|im_end|>")
    after = ask(suite)
    assert after[0].answer == "It is one.\n#### 1"
    assert [d.symptom for d in suite.damage(before, after)] == ["control_tokens"]


@pytest.fixture
def choosing(build, task_file):
    choices = {"doc_to_choice": ["yes", "no"], "doc_to_target": 0, "metric_list": [{"metric": "acc"}]}
    return build(task_file(output_type="multiple_choice", filter_list=None, **choices), shots=0)


def test_impossible_log_probabilities_fail_a_multiple_choice_task(choosing, server, ask):
    server.faults.numbers = "logits"
    assert "impossible log-probabilities" in choosing.failure(ask(choosing, ["0"])).diagnosis.line


def test_mtp_is_warned_of_only_where_prompts_are_scored(build, choosing):
    scoring = [build(limit=1), choosing, build("logprobs", limit=1)]
    for args in (
        ["--speculative-config", '{"method": "qwen3_next_mtp", "num_speculative_tokens": 2}'],
        ["--speculative-config.method=mtp"],
        ["--spec-method", "mtp"],
    ):
        assert "the scores of mine, logprobs rest on them" in mtp_note(args, scoring)
        assert mtp_note(args, scoring[:1]) is None
    assert mtp_note(["--spec-method", "ngram", "--served-model-name", "mtp"], scoring) is None


def test_a_suites_name_is_checked_without_its_data():
    require_suite(SuiteSpec(name="gsm8k_cot"))
    with pytest.raises(BadInput, match="does not exist"):
        require_suite(SuiteSpec(name="absent.yaml"))


def test_building_suites_lifts_the_limit_on_open_files():
    check = (
        "from resource import *; from twinrun.suites import build_suites;"
        "most = getrlimit(RLIMIT_NOFILE)[1]; setrlimit(RLIMIT_NOFILE, (64, most));"
        "build_suites([], None, print); files = [open('/dev/null') for _ in range(200)]"
    )
    assert subprocess.run([sys.executable, "-c", check], check=False).returncode == 0


def test_word_problems_are_never_called_gsm8k(build, ask):
    suite = build("word-problems", limit=1)
    [sample] = ask(suite)
    assert "model-written" in suite.protocol["source"]
    assert "gsm8k" not in f"{suite.name}{suite.protocol}{sample}".lower()


def test_another_shipped_task_on_gsm8k_reads_the_folder_too(build, ask):
    suite = build("gsm8k_cot", limit=1)
    assert (suite.name, suite.protocol["shots"]) == ("gsm8k_cot", 8)
    assert "Q: Ada has" in ask(suite)[0].prompt


def test_a_choice_without_a_context_is_scored_from_its_first_token(build, server, ask, task_file):
    choices = {"doc_to_choice": ["yes", "no"], "doc_to_target": 0, "metric_list": [{"metric": "acc"}]}
    task = task_file(output_type="multiple_choice", filter_list=None, doc_to_text="", **choices)
    [sample] = ask(build(task, shots=0), ["0"])
    expected = [logprob(*encode(f"\n {word}"), 1, False, server.faults) for word in ("yes", "no")]
    assert [choice["logprob"] for choice in sample.detail["choices"]] == pytest.approx(expected)


def test_mutual_information_adds_no_choices(build, ask, task_file):
    metrics = [{"metric": "acc_mutual_info"}]
    choices = {"doc_to_choice": ["yes", "no"], "doc_to_target": 0, "metric_list": metrics}
    [sample] = ask(
        build(task_file(output_type="multiple_choice", filter_list=None, **choices), shots=0), ["0"]
    )
    assert [choice["text"] for choice in sample.detail["choices"]] == [" yes", " no"]


def test_every_name_for_the_token_limit_counts(build, task_file):
    for name in ("max_gen_toks", "max_new_tokens", "max_completion_tokens"):
        assert build(task_file(generation_kwargs={name: 77}), limit=1).protocol["max_tokens"] == 77


def test_a_multiple_choice_task_scores_each_continuation(build, server, ask, task_file):
    metrics = [{"metric": name} for name in ("f1", "acc")]
    choices = {"doc_to_choice": ["yes", "not at all"], "doc_to_target": 0, "metric_list": metrics}
    suite = build(task_file(output_type="multiple_choice", filter_list=None, **choices), shots=0)
    [sample] = ask(suite, ["0"])
    tokens = encode(": not at all")
    expected = sum(logprob(tokens[at - 1], tokens[at], at, False, server.faults) for at in (1, 2, 3))
    assert sample.detail["choices"][1] == {"text": " not at all", "logprob": pytest.approx(expected)}
    assert (sample.answer, sample.scores) == (" yes", {"acc,none": 1})
    server.faults.shift = 10
    guessed = ask(suite)
    assert suite.failure(guessed).diagnosis.signature == "guessing"


def test_a_group_is_one_suite_that_takes_its_members_in_turn(build, ask, task_file, tmp_path):
    members = [task_file(name).stem for name in ("one", "two")]
    (tmp_path / "both.yaml").write_text(json.dumps({"group": "both", "task": members}))
    suite = build(tmp_path / "both.yaml", limit=2)
    assert (suite.name, suite.questions) == ("both", ["one/0", "two/0", "one/1", "two/1"])
    assert [sample.scores[STRICT] for sample in ask(suite)] == [1] * 4


@pytest.mark.parametrize(
    ("spec", "said"),
    [
        ({"name": "gsm8"}, r"Did you mean gsm8k\?"),
        ({"name": "absent.yaml"}, "does not exist"),
        ({"metric": "acc"}, f"Choose one of: {STRICT}"),
        ({"shots": 9}, "8 examples, too few for 9 shots"),
    ],
)
def test_a_wrong_spec_is_refused_before_any_arm_starts(build, spec, said):
    with pytest.raises(BadInput, match=said):
        build(**spec)


@pytest.mark.parametrize(
    ("config", "said"),
    [
        ({"unsafe_code": True}, "runs code that the model writes"),
        ({"doc_to_text": "{{typo}}"}, "'typo' is undefined"),
        ({"metric_list": [{"metric": "bleu"}]}, "no metric that scores every question"),
        ({"dataset_kwargs": {"data_files": "absent.jsonl"}}, "absent.jsonl"),
    ],
)
def test_a_task_that_cannot_be_compared_is_refused(build, task_file, config, said):
    with pytest.raises(BadInput, match=said):
        build(task_file(**config))


def test_importing_the_suites_does_not_import_lm_eval():
    check = "import sys, twinrun.suites; assert not {'lm_eval', 'scipy', 'datasets'} & set(sys.modules)"
    assert subprocess.run([sys.executable, "-c", check], check=False).returncode == 0


@pytest.mark.parametrize(
    ("task", "modules", "extra"),
    [("minerva_math500", ["antlr4", "sympy", "math_verify"], "math"), ("ifeval", ["langdetect"], "ifeval")],
)
def test_a_task_that_lacks_a_package_names_the_extra(monkeypatch, task, modules, extra):
    for module in modules:
        monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(BadInput, match=rf"{task} needs the module .* `pip install 'twinrun\[{extra}\]'`"):
        require_suite(SuiteSpec(name=task))


def test_the_extras_that_errors_name_are_offered():
    from twinrun.suites.tasks.catalog import EXTRAS

    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert all(project["optional-dependencies"][extra] == [f"lm-eval[{extra}]"] for extra in EXTRAS)
