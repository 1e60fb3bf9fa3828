from statistics import fmean

import pytest

from tests import standin
from tests.conftest import suites_for
from twinrun.errors import Inconclusive
from twinrun.records.targets import SuiteSpec
from twinrun.suites.client import Client
from twinrun.suites.logprobs.suite import logprob_suites


@pytest.fixture(autouse=True)
def empty_hub_cache(monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))


def build(folder=None, **spec):
    return suites_for([SuiteSpec(name="logprobs", **spec)], folder)


def ask(suites, max_model_len=1024, **faults):
    with (
        standin.serve(max_model_len=max_model_len, **faults) as server,
        Client(server.url, api_key=None, model=server.model, timeout=30) as client,
    ):
        return [list(suite.ask(client, suite.questions)) for suite in suites]


def score(samples):
    return fmean(value for sample in samples for value in sample.scores.values())


def test_one_spec_gives_three_suites_with_a_tolerance_each():
    suites = build(tolerance=0.02)
    sizes = {suite.name: len(suite.questions) for suite in suites}
    assert sizes == {"logprobs": 224, "logprobs-long": 6, "logprobs-decode": 12}
    for suite in suites:
        [metric] = suite.metrics
        assert (metric.primary, metric.higher_is_better, metric.tolerance) == (True, False, 0.02)
        assert suite.spare_questions
        assert not set(suite.spare_questions) & set(suite.questions)


@pytest.mark.parametrize(
    ("on_gpus", "thorough"), [(False, [True, False, False]), (True, [True, False, True])]
)
def test_the_default_texts_meet_a_fault_on_one_in_fifty(on_gpus, thorough):
    suites = logprob_suites(SuiteSpec(name="logprobs"), None, on_gpus=on_gpus)
    assert [0.98 ** len(suite.questions) <= 0.025 for suite in suites] == thorough


def test_no_text_comes_twice_when_the_problems_run_out():
    [samples] = ask(build()[:1])
    assert len({sample.prompt for sample in samples if sample.scores}) == 224


def test_the_protocol_names_the_texts(tmp_path):
    ours, theirs = build()[0].protocol, build(standin.write_problems(tmp_path))[0].protocol
    assert "model-written" in ours["source"]
    assert theirs["source"] == str(tmp_path)
    assert ours["sha256"] != theirs["sha256"]


def test_a_limit_beyond_the_texts_asks_none_twice():
    assert [len(suite.questions) for suite in build(limit=10**9)] == [72, 18, 72]


@pytest.mark.parametrize(
    ("fault", "rises"),
    [("shift", [0.1, 0.1, 0]), ("late_shift", [0, 0.1 * 322 / 511, 0]), ("decode_shift", [0, 0, 0.1])],
)
def test_each_fault_shows_in_the_suite_meant_for_it(fault, rises):
    suites = build(limit=2)
    before, after = ask(suites), ask(suites, **{fault: 0.1})
    assert [score(now) - score(was) for was, now in zip(before, after, strict=True)] == pytest.approx(rises)
    assert [suite.failure(*arms) for suite, *arms in zip(suites, after, before, strict=True)] == [None] * 3


def test_the_figures_say_where_the_difference_is():
    _, long, decode = build(limit=2)
    before, after = ask([long, decode]), ask([long, decode], late_shift=0.5, decode_shift=0.25)
    figures = long.describe(before[0], after[0])
    bands = {band["positions"]: band["nll_change"] for band in figures["by_position"]}
    late = pytest.approx(0.5 * 322 / 511, abs=1e-4)
    assert bands == {"1-63": 0, "64-127": 0, "128-255": 0, "256-511": 0, "512-1022": late}
    assert (figures["tokens"], figures["p99_gap"]) == (2 * 1022, 0.5)
    assert 0.8 < figures["top1_agreement"] < 1
    arms = decode.describe(before[1], after[1])["decode_against_prefill"]
    assert [(arm["arm"], arm["mean_gap"]) for arm in arms] == [("before", 0), ("after", 0.25)]


@pytest.mark.parametrize("value", ["nan", "-inf"])
def test_a_non_finite_value_fails_the_arm_and_scores_nothing(value):
    suites = build(limit=1)
    for suite, samples in zip(suites, ask(suites, non_finite=value), strict=True):
        assert (suite.failure(samples).kind, samples[0].scores) == ("collapsed", {})


def test_a_model_that_only_guesses_has_collapsed():
    suite = build(limit=2)[0]
    [guessing], [nearly] = ask([suite], shift=8.2), ask([suite], shift=7.5)
    assert "close to guessing" in suite.failure(guessing).diagnosis.line
    assert (suite.failure(nearly), suite.failure(guessing, nearly)) == (None, None)


def test_arms_with_other_tokenizers_are_not_compared(monkeypatch):
    suites = build(limit=1)
    before = ask(suites)
    monkeypatch.setattr("tests.standin.vllm.server.encode", lambda text: list(text.encode()))
    for suite, was, now in zip(suites, before, ask(suites), strict=True):
        assert suite.describe(was, now) == {}
        with pytest.raises(Inconclusive, match="different tokens"):
            suite.failure(now, was)
