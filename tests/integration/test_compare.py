"""`twinrun compare`, on what the real lm-eval writes and on altered copies of it."""

import gzip
import json
import math
import os
import random
import shlex
import shutil
import subprocess
import sys

import pytest

from twinrun.compare import compare
from twinrun.errors import BadInput
from twinrun.statistics import Rule
from twinrun_service.python import functions

LATER = "2999-01-01T00-00-00.000001"
FILTERS = [{"name": name, "filter": [{"function": "take_first"}]} for name in ("strict-match", "any")]
CHOICE = {"output_type": "multiple_choice", "doc_to_target": "pick", "doc_to_choice": ["x", "yy"]}
TASKS = {
    # lm-eval's dummy model answers "lol" to everything.
    "words": {"doc_to_target": "word", "filter_list": FILTERS, "generation_kwargs": {"temperature": 0.0}},
    "pick_a": {**CHOICE, "metric_list": [{"metric": "acc"}, {"metric": "f1", "aggregation": "f1"}]},
    "pick_b": {**CHOICE, "metric_list": [{"metric": "acc"}]},
    "text": {"output_type": "loglikelihood_rolling", "doc_to_target": "question"},
}
RUN_LM_EVAL = """
import lm_eval, lm_eval.loggers, lm_eval.tasks
tracker = lm_eval.loggers.EvaluationTracker(output_path="out")
found = lm_eval.tasks.TaskManager(include_path=".", include_defaults=False)
results = lm_eval.simple_evaluate(
    "dummy", "model=m", ["words", "pick", "text"], task_manager=found, bootstrap_iters=0,
    evaluation_tracker=tracker,
)
samples = results.pop("samples")
tracker.save_results_aggregated(results, samples)
for task, rows in samples.items():
    tracker.save_results_samples(task, rows)
"""


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lm-eval")
    docs = [
        {"question": f"Café\u2028{i}?", "word": "lol" if i < 20 else "no", "pick": i % 2} for i in range(30)
    ]
    (folder / "docs.jsonl").write_text("\n".join(map(json.dumps, docs)))
    data = {"dataset_path": "json", "dataset_kwargs": {"data_files": {"test": "docs.jsonl"}}}
    for name, task in TASKS.items():
        config = {"task": name, "test_split": "test", "doc_to_text": "question", **data, **task}
        (folder / f"{name}.yaml").write_text(json.dumps(config))
    group = {"group": "pick", "task": ["pick_a", "pick_b"], "aggregate_metric_list": [{"metric": "acc"}]}
    (folder / "pick.yaml").write_text(json.dumps(group))
    env = {"HF_HOME": str(folder / "hub"), "HF_HUB_OFFLINE": "1", "PYTHONUTF8": "1"}
    subprocess.run([sys.executable, "-c", RUN_LM_EVAL], cwd=folder, env=env, check=True)
    return folder / "out"


class Arm:
    def __init__(self, written, folder):
        self.folder = shutil.copytree(written, folder)
        (self.results,) = folder.glob("*/results_*")
        (self.words,) = folder.glob("*/samples_words_*")

    def edit_rows(self, edit, task="words"):
        (path,) = self.folder.glob(f"*/samples_{task}_*")
        rows = [json.loads(line) for line in path.read_bytes().splitlines()]
        for row in rows:
            edit(row)
        path.write_bytes(b"".join(json.dumps(row, ensure_ascii=False).encode() + b"\n" for row in rows))

    def edit_lines(self, edit):
        self.words.write_bytes(b"".join(edit(self.words.read_bytes().splitlines(keepends=True))))

    def edit_results(self, edit):
        results = json.loads(self.results.read_bytes())
        edit(results)
        self.results.write_text(json.dumps(results))

    def lose(self, count):
        self.edit_rows(lambda row: row["doc_id"] < count and row.update(exact_match=0.0))
        means = {f"exact_match,{each['name']}": (20 - count) / 30 for each in FILTERS}
        self.edit_results(lambda results: results["results"]["words"].update(means))

    def add_later_run_from(self, other):
        stamp = other.results.stem.removeprefix("results_")
        for path in other.results.parent.iterdir():
            shutil.copy(path, self.results.with_name(path.name.replace(stamp, LATER)))


@pytest.fixture
def before(written, tmp_path):
    return Arm(written, tmp_path / "stock é")


@pytest.fixture
def after(written, tmp_path):
    arm = Arm(written, tmp_path / "patched [1]")
    arm.lose(12)
    return arm


@pytest.fixture
def again(written, tmp_path):
    """A second run of a repeatable server."""
    arm = Arm(written, tmp_path / "again")
    arm.edit_results(lambda results: results.update(date=results["date"] + 60))
    return arm


def run(before, after, **options):
    return compare(before, after, Rule(), tolerance=0.005, **options)


def test_the_command_prints_a_verdict_and_exits_with_it(twinrun, before, after):
    done = twinrun("compare", before.folder, after.folder, "--task", "words", "--alpha", 0.05, "--json")
    delta = done.json["deltas"][0]
    assert (done.code, done.json["verdict"], delta["metric"]) == (1, "regressed", "exact_match,strict-match")
    assert (delta["n"], delta["worse"], delta["better"], delta["confidence"]) == (30, 12, 0, 0.95)
    assert [delta["before"], delta["delta"], delta["p_value"]] == pytest.approx([2 / 3, -0.4, 0.5**12])


def test_the_command_writes_a_comment_and_takes_its_margin_from_the_settings(twinrun, before, again):
    done = twinrun("compare", before.words, again.words, "--markdown", TWINRUN_MARGIN=0.2)
    assert (done.code, done.out.splitlines()[0]) == (0, "## twinrun: `no_harm`")


def test_every_task_is_compared_and_a_group_counts_as_one(before, after):
    found = run(before.folder, after.folder)
    assert [(d.suite, d.metric, d.n, d.verdict) for d in found.deltas if d.primary] == [
        ("pick", "acc,none", 60, "undecided"),
        ("text", "log word_perplexity,none", 30, "no_harm"),
        ("words", "exact_match,strict-match", 30, "regressed"),
    ]
    assert found.deltas[0].before == json.loads(before.results.read_bytes())["results"]["pick"]["acc,none"]
    assert found.deltas[0].confidence == pytest.approx(1 - 0.012 / 3)
    assert any("f1,none" in note for note in found.notes)


def test_a_lower_likelihood_is_a_regression(before, after):
    after.edit_rows(lambda row: row.update(word_perplexity=[-9 - row["doc_id"], 2]), "text")
    found = run(before.folder, after.folder, tasks=["text"])
    assert (found.verdict, found.deltas[0].after) == ("regressed", pytest.approx((9 + 14.5) / 2))


def test_another_metric_can_decide(before, after):
    assert run(before.words, after.words, metric="exact_match,any").deltas[0].metric == "exact_match,any"
    with pytest.raises(BadInput, match="Choose one of: exact_match,strict-match; exact_match,any"):
        run(before.words, after.words, metric="bleu")


@pytest.mark.parametrize(
    "save",
    [
        gzip.compress,
        lambda data: data.replace(b"\n", b"\r\n\r\n"),
        lambda data: b"\xef\xbb\xbf" + data.rstrip(),
        lambda data: gzip.compress(data.decode().encode("utf-16")),
    ],
)
def test_files_read_alike_however_they_were_saved(before, after, save):
    expected = run(before.folder, after.folder)
    for path in (after.words, after.results):
        data = save(path.read_bytes())
        path.unlink()
        path.with_name(path.name + (".gz" if data.startswith(b"\x1f") else "")).write_bytes(data)
    assert run(before.folder, after.folder) == expected


def test_rows_may_come_in_any_order_and_files_under_any_name(before, after, tmp_path):
    expected = run(before.words, after.words).deltas
    for arm in (before, after):
        arm.edit_lines(lambda lines: random.Random(0).sample(lines[::-1], len(lines)))
        arm.results.unlink()
    renamed = before.words.rename(tmp_path / "a.jsonl")
    assert run(renamed, after.words).deltas == expected
    assert run(renamed, after.words.rename(tmp_path / "samples_words.jsonl")).deltas == expected
    renamed = renamed.rename(tmp_path / "samples_words_stock.jsonl")
    assert [delta.delta for delta in run(renamed, tmp_path / "samples_words.jsonl").deltas] == [
        delta.delta for delta in expected
    ]


def test_the_newest_run_counts_unless_all_are_asked_for(before, after):
    after.add_later_run_from(before)
    newest, both = (run(before.folder, after.folder, tasks=["words"], all_runs=on) for on in (False, True))
    assert (newest.deltas[0].delta, newest.deltas[0].passes_after) == (0, 1)
    assert LATER in newest.notes[0]
    assert (both.deltas[0].delta, both.deltas[0].passes_after, both.deltas[0].n) == (
        pytest.approx(-0.2),
        2,
        30,
    )


def test_results_files_alone_give_the_unpaired_answer(before, after):
    found = run(before.results, after.results, tasks=["words"])
    assert (found.verdict, found.deltas[0].delta, found.deltas[0].worse) == (
        "regressed",
        pytest.approx(-0.4),
        None,
    )
    assert "--log_samples" in found.notes[0]
    with pytest.raises(BadInput, match=r"text has no metric.*bits_per_byte.*--log_samples"):
        run(before.results, after.results, tasks=["text"])


def test_a_task_with_no_mean_score_hides_no_loss_and_allows_no_pass(before, after, again):
    found = run(before.results, after.results)
    assert (found.verdict, "text has no metric" in str(found.notes)) == ("regressed", True)
    mean("words", "exact_match,strict-match", 1.0)(again)
    assert run(before.results, again.results, tasks=["words"]).verdict == "improved"
    assert run(before.results, again.results, tasks=["words", "text"]).verdict == "undecided"


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda lines: [*lines[:-1], lines[-1][:40]], "line 60: the row is cut"),
        (lambda lines: lines[:-1], "filter any has no row for doc_id 29"),
        (lambda lines: lines[:29] + lines[30:59], "no row for doc_id 29.*--limit"),
        (lambda lines: lines[:30], "no row with the filter any"),
        (lambda lines: [*lines, lines[3]], "line 61: doc_id 3 with filter strict-match duplicates line 4"),
        (lambda lines: [gzip.compress(b"".join(lines))[:-30]], "cut or damaged"),
        (lambda lines: [b"\n"], "has no rows"),
        (lambda lines: [b"[1]"], "line 1: no `doc_id`"),
        (lambda lines: [b'{"doc_id": []}'], "line 1: doc_id"),
        (lambda lines: [b"\xff\x00\xfe"], "line 1: .* is not JSON"),
    ],
)
def test_a_damaged_file_is_named(before, after, edit, message):
    after.edit_lines(edit)
    with pytest.raises(BadInput, match=message) as caught:
        run(before.folder, after.folder)
    assert str(after.words) in str(caught.value)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda row: row["arguments"]["gen_args_0"].update(arg_0="Tea?"), r"prompt \(.*Caf.* against .*Tea"),
        (
            lambda row: row["arguments"]["gen_args_0"]["arg_1"].update(max_gen_toks=9),
            r"toks \(unset against 9",
        ),
        (lambda row: row["doc"].update(word="other"), "in data"),
        (lambda row: row.update(target="other"), "in target"),
    ],
)
def test_unequal_questions_are_refused(before, after, edit, message):
    after.edit_rows(lambda row: row["doc_id"] == 7 and edit(row))
    with pytest.raises(BadInput, match=f"1 of 30 questions. doc_id 7 .*{message}"):
        run(before.folder, after.folder)


def test_equal_settings_may_be_spelled_differently(before, after):
    after.edit_rows(lambda row: row["arguments"]["gen_args_0"]["arg_1"].update(temperature=0))
    after.edit_results(lambda results: results["config"].update(model_args="model=other,base_url=elsewhere"))
    assert run(before.folder, after.folder).verdict == "regressed"


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda results: results["n-shot"].update(words=5), r"shots \(num_fewshot\) \(0 against 5"),
        (lambda results: results["n-samples"]["words"].update(effective=9), r"--limit\) \(30 against 9"),
        (lambda results: results["config"].update(model_args="max_gen_toks=64"), "token limit max_gen_toks"),
        (lambda results: results["configs"]["words"].update(dataset_path="other"), "dataset_path"),
        (lambda results: results["task_hashes"].update(words="other"), "the prompts or the data"),
        (lambda results: results.update(chat_template=""), "asking by chat"),
        (lambda results: results.update(results=[]), "results: Input should be"),
    ],
)
def test_unequal_settings_are_refused(before, after, edit, message):
    after.edit_results(edit)
    with pytest.raises(BadInput, match=message):
        run(before.results, after.results, tasks=["words"])


def test_what_cannot_be_matched_is_refused(before, after, tmp_path):
    with pytest.raises(BadInput, match=r"only .*stock é has pick_a, pick_b, text"):
        run(before.folder, after.words)
    with pytest.raises(BadInput, match="does not exist"):
        run(before.folder, tmp_path / "absent")
    with pytest.raises(BadInput, match="has no task gsm8k"):
        run(before.folder, after.folder, tasks=["gsm8k"])
    after.edit_results(lambda results: results.update(model_name="other"))
    with pytest.raises(BadInput, match="several models: m, other"):
        run(tmp_path, tmp_path.parent / "elsewhere")


def test_a_row_without_a_score_is_missing_and_not_wrong(before, after):
    after.edit_rows(lambda row: row["doc_id"] < 12 and row.update(exact_match=None))
    delta = run(before.words, after.words).deltas[0]
    assert (delta.verdict, delta.n, delta.missing, delta.worse) == ("undecided", 18, 12, 0)


def test_a_secondary_metric_never_stands_in_for_a_missing_primary_one(before, after):
    after.edit_results(lambda results: results["results"]["words"].pop("exact_match,strict-match"))
    with pytest.raises(BadInput, match=r"scores exact_match,strict-match, but not every.*--metric"):
        run(before.results, after.results, tasks=["words"])


def test_collapsed_arms_are_never_unharmed(before, after):
    def collapse(row):
        row.update(resps=[["!" * 200]], exact_match=0.0)

    after.edit_rows(collapse)
    assert run(before.words, after.words).verdict == "broke"
    before.edit_rows(collapse)
    assert run(before.words, after.words).verdict == "still_broken"


def test_a_task_that_stock_cannot_do_decides_nothing(before, again):
    before.lose(20)
    again.lose(20)
    found = run(before.words, again.words)
    assert (found.verdict, found.deltas[0].before) == ("undecided", 0)


def replies(likelihood, among=30):
    def edit(row):
        if row["doc_id"] < among:
            row.update(resps=[[[likelihood, "True"]]] * 2, acc=1.0)

    return lambda arm: arm.edit_rows(edit, "pick_b")


def row_score(task, **scores):
    return lambda arm: arm.edit_rows(lambda row: row["doc_id"] == 3 and row.update(scores), task)


def mean(task, name, value):
    return lambda arm: arm.edit_results(lambda results: results["results"][task].update({name: value}))


@pytest.mark.parametrize(
    ("spoil", "named"),
    [
        (replies("nan", among=1), "a log-likelihood is NaN for doc_id 0"),
        (replies("-inf"), "a log-likelihood is infinite"),
        (replies("14.5"), "a log-likelihood is positive"),
        (replies("-0.0"), "every log-likelihood is exactly zero"),
        (row_score("text", byte_perplexity=[math.nan, 9]), "byte_perplexity,none is NaN for doc_id 3"),
        (row_score("text", bits_per_byte=[2.0, 9]), "bits_per_byte,none is positive"),
        (row_score("text", word_perplexity=[0.0, 40]), "word_perplexity,none is exactly zero"),
        (row_score("words", exact_match=math.nan), "exact_match,strict-match is NaN"),
        (row_score("words", exact_match=7), "exact_match,strict-match is outside 0 to 1"),
        (mean("text", "word_perplexity,none", math.inf), "word_perplexity,none is infinite in its results"),
        (mean("text", "word_perplexity,none", 0.4), "word_perplexity,none is 0.4"),
        (mean("text", "bits_per_byte,none", 0.0), "bits_per_byte,none is 0"),
        (mean("pick_a", "f1,none", "NaN"), "f1,none is NaN"),
        (mean("pick_b", "acc,none", -0.5), "acc,none is outside 0 to 1"),
    ],
)
def test_an_impossible_number_is_never_a_pass(before, again, spoil, named):
    spoil(again)
    broke, reverse = run(before.folder, again.folder), run(again.folder, before.folder)
    spoil(before)
    both = run(before.folder, again.folder)
    assert [broke.verdict, reverse.verdict, both.verdict] == ["broke", "undecided", "still_broken"]
    for found, side in ((broke, "after"), (reverse, "before")):
        assert any(f"impossible on {side}" in note and named in note for note in found.notes)
        assert len({delta.suite for delta in found.deltas}) == 2


def test_results_files_alone_show_an_impossible_number(before, again):
    mean("text", "word_perplexity,none", math.nan)(again)
    assert run(before.results, again.results).verdict == "broke"


def test_a_few_certain_answers_and_a_nan_that_the_task_means_are_possible(before, again):
    def nanmean(results):
        results["configs"]["words"]["metric_list"] = [{"metric": "exact_match", "aggregation": "nanmean"}]

    for arm in (before, again):
        replies("0.0", among=3)(arm)
        row_score("words", exact_match=math.nan)(arm)
        arm.edit_results(nanmean)
    assert len({delta.suite for delta in run(before.folder, again.folder).deltas}) == 3
    again.edit_rows(lambda row: row["doc_id"] == 4 and row.update(exact_match=math.nan))
    found = run(before.folder, again.folder)
    assert (found.verdict, "is NaN for doc_id 4." in str(found.notes)) == ("broke", True)
    assert run(again.folder, before.folder).verdict == "undecided"


def test_a_huge_perplexity_of_words_is_possible(before, again):
    for arm in (before, again):
        mean("text", "word_perplexity,none", 1e150)(arm)
    assert run(before.folder, again.folder, tasks=["text"]).verdict == "no_harm"


def test_an_arm_inside_the_other_is_left_out_of_it(before, after, again):
    expected = run(before.folder, after.folder).deltas
    after.edit_results(lambda results: results.update(model_name="other"))
    inner = after.folder.rename(before.folder / "patched")
    assert run(before.folder, inner).deltas == expected
    assert run(inner, before.folder, tasks=["words"]).verdict == "improved"
    again.folder.rename(before.folder / "a third")
    with pytest.raises(BadInput, match=r"a third.*Give one"):
        run(before.folder, inner)
    with pytest.raises(BadInput, match="no results but those of"):
        run(inner, inner / after.words.parent.name)


def test_a_file_inside_the_other_arm_takes_its_run_with_it(before, after):
    before.add_later_run_from(after)
    [later] = before.folder.glob(f"*/samples_words_{LATER}*")
    assert run(before.folder, later, tasks=["words"]).deltas[0].worse == 12


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_one_file_for_both_arms_is_refused(before, after, tmp_path, link):
    after.words.unlink()
    link(before.words, after.words)
    (tmp_path / "alias").symlink_to(before.folder)
    for other in (before.folder, before.folder / ".." / before.folder.name, tmp_path / "alias", after.folder):
        with pytest.raises(BadInput, match="Both arms would read"):
            run(before.folder, other)


def test_a_copy_is_no_second_run(before, again, tmp_path):
    (packed := tmp_path / "mine.jsonl.gz").write_bytes(gzip.compress(before.words.read_bytes()))
    for one, other in (
        (before.folder, shutil.copytree(before.folder, tmp_path / "copy")),
        (before.results, shutil.copyfile(before.results, tmp_path / "mine.json")),
        (before.words, packed),
    ):
        found = run(one, other)
        assert (found.verdict, found.deltas, "is a copy of" in str(found.notes)) == ("undecided", [], True)
    assert run(before.folder, again.folder, tasks=["text"]).verdict == "no_harm"


def test_the_real_loss_from_quantizing_shows_only_when_paired(reference_data):
    folders = [reference_data / "lm-eval" / name for name in ("bf16", "nvfp4")]
    found = run(*folders)
    delta = found.deltas[0]
    assert (found.verdict, delta.before, delta.after) == ("regressed", 0.4375, 0.34375)
    assert (delta.worse, delta.better, round(delta.p_value, 3), found.notes) == (21, 6, 0.003, [])
    assert run(*(next(folder.glob("*/results_*")) for folder in folders)).verdict == "undecided"


def test_the_real_loss_against_an_acceptable_one(twinrun, reference_data):
    folders = [reference_data / "lm-eval" / name for name in ("bf16", "nvfp4")]
    card = twinrun("compare", *folders, "--max-loss", 0.25, "--model-card")
    assert (card.code, "| 43.75% | 34.38% | 78.6% |" in card.out) == (0, True)
    assert "shots 5, fixed shots on, chat template on," in card.out
    assert "Each task may lose 25 pt." in twinrun("compare", *folders, "--max-loss", 0.25, "--markdown").out
    rules = [Rule(max_loss=0.005), Rule(max_loss=0.1), Rule(min_recovery=0.99)]
    verdicts = [compare(*folders, rule, tolerance=0.005).verdict for rule in rules]
    assert verdicts == ["regressed", "undecided", "regressed"]


def test_every_task_has_to_clear_an_acceptable_loss_or_be_left_out(before, after):
    def verdict(max_loss, **options):
        return compare(
            before.folder, after.folder, Rule(max_loss=max_loss), tolerance=0.005, **options
        ).verdict

    for arm, likelihood in ((before, -5), (after, -6)):
        arm.edit_rows(lambda row: row.update(acc=1.0), "pick_a")
        arm.edit_rows(lambda row, it=likelihood: row.update(word_perplexity=[it, 2]), "text")
    assert run(before.folder, after.folder, tasks=["text"]).verdict == "regressed"
    assert [verdict(0.1), verdict(0.65), verdict(0.65, leave_out=["text"])] == [
        "regressed",
        "undecided",
        "no_harm",
    ]
    assert verdict(0.4, leave_out=["text"]) == "undecided"
    with pytest.raises(BadInput, match="Neither arm has a task txet"):
        verdict(0.65, leave_out=["txet"])
    with pytest.raises(BadInput, match="leaves no task"):
        verdict(0.65, leave_out=["text", "words", "pick"])


def test_the_card_has_each_task_the_average_and_a_command_that_repeats_it(twinrun, before, after):
    after.edit_results(lambda results: results.update(model_name="a|b <i>"))
    for arm in (before, after):
        for task in ("pick_a", "pick_b"):
            arm.edit_rows(lambda row: row.update(acc=1.0), task)
    options = "--leave-out", "text", "--min-recovery", 0.9, "--model-card"
    done = twinrun("compare", before.folder, after.folder, *options)
    lines = done.out.splitlines()
    assert (done.code, "twinrun's verdict is `regressed`." in lines) == (1, True)
    assert r"| Task | Metric | m | a\|b \<i\> | Recovery | Interval |" in lines
    assert "| words | exact_match,strict-match | 66.67% | 26.67% | 40.0% |" in done.out
    assert "| Average |  | 83.33% | 63.33% | 76.0% |  |" in lines
    assert "- words: 30 questions, lm-eval 0.4.13, shots 0, chat template off, temperature 0.0;" in done.out
    assert twinrun(*shlex.split(lines[-2])[1:], "--model-card").out == done.out


@pytest.mark.parametrize(
    "options", [{"max_loss": 5}, {"min_recovery": 99}, {"max_loss": 0.1, "min_recovery": 0.9}]
)
def test_an_acceptable_loss_that_cannot_be_meant(before, after, options):
    with pytest.raises(BadInput, match=r"less than 1|not both"):
        functions.compare(before.folder, after.folder, **options)
