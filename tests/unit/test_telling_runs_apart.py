"""Titles, gists, and reports in a narrow terminal."""

import io

import pytest
from rich.console import Console

from tests.records import DELTA, a_run
from twinrun.errors import BadInput
from twinrun.records.documents import validate
from twinrun.records.numerics import NOT_ASKED
from twinrun.records.results import SuiteResult
from twinrun.reports import phrases, terminal, titles
from twinrun.runs.plan import ArmPlan
from twinrun_service.orders import Submission
from twinrun_service.pages.depths import depth_charts


def arm(image="vllm:1", model="org/model", revision=None, args="-tp 2", **env):
    return ArmPlan(image, model, revision, args.split(), env)


@pytest.mark.parametrize(
    ("before", "after", "title"),
    [
        (
            arm(f"v@sha256:{'a' * 64}"),
            arm(f"sha256:{'b' * 64}"),
            f"v@sha256:{'a' * 12} against sha256:{'b' * 12}",
        ),
        (arm(), arm(model="/data/model-nvfp4"), "model against model-nvfp4"),
        (arm(), arm(model="other/model"), "org/model against other/model"),
        (arm(), arm(revision="v2"), "org/model against org/model@v2"),
        (arm(), arm(args="-tp 2 --moe-backend marlin"), "the default against --moe-backend marlin"),
        (arm(A="1", B="2"), arm(A="1", B="3"), "B=2 against B=3"),
        (arm(), arm(MY_TOKEN="abc"), "the default against MY_TOKEN=***"),
    ],
)
def test_a_title_says_what_differs(before, after, title):
    assert titles.contrast(before, after) == title


def test_a_gist_has_the_module_or_else_the_main_delta():
    target = a_run(text="org/layers.3").targets[0]
    assert titles.gist([target]) == ("z", "layers.3", "org/layers.3")
    assert titles.gist([target.model_copy(update={"numerics": NOT_ASKED})]).finding == "gsm8k -2.00 pt"


def shown(run, width, **options):
    console = Console(width=width, file=io.StringIO())
    console.print(terminal.report(run, f"/{'long/' * 20}folder", **options), crop=False)
    return console.file.getvalue()


@pytest.mark.parametrize("width", [80, 100, 160])
@pytest.mark.parametrize("word", ["vllm/model_executor/layers/quantization/modelopt.py", "nvidia/Qwen3-30B"])
def test_no_word_is_split_or_lost_in_a_terminal(word, width):
    narrow, wide = (shown(a_run(text=word), columns) for columns in (width, 400))
    for whole in (word, DELTA.metric, "long/folder/t/after-1.log"):
        assert narrow.count(whole) == wide.count(whole) > 0
    assert [line for line in narrow.splitlines() if len(line) > width and "Log:" not in line] == []


@pytest.mark.parametrize(("confidence", "level"), [(0.975, "95%"), (0.994, "98.8%"), (0.9999, "99.98%")])
def test_an_interval_has_its_two_sided_level(confidence, level):
    cells = phrases.delta_cells(DELTA.model_copy(update={"confidence": confidence}))
    assert f"-3.10 to -0.90 pt ({level})" in cells


def test_figures_that_no_verdict_needs_are_behind_a_flag():
    run, figures = a_run(), {"tokens": 4788, "mean_gap": 0.06446, "damaged_after": 3}
    target = run.targets[0].model_copy(update={"suites": [SuiteResult(name="s", figures=figures)]})
    run = run.model_copy(update={"targets": [target]})
    assert ("mean gap" in shown(run, 80), "damaged after 3" in shown(run, 80)) == (False, True)
    assert "s: tokens 4788; mean gap 0.06446." in shown(run, 80, verbose=True)


def test_nothing_but_zeros_is_not_charted():
    numerics = a_run().targets[0].numerics
    level = [module.model_copy(update={"gain": 0.0}) for module in numerics.modules]
    assert [chart.title[:5] for chart in depth_charts(numerics.model_copy(update={"modules": level}))] == [
        "Error"
    ]


@pytest.mark.parametrize(
    ("key", "meant"), [("after_model", "after: {model"), ("before-arg", "before: {args")]
)
def test_an_option_of_one_arm_is_not_sent_to_both(key, meant):
    with pytest.raises(BadInput, match=meant):
        validate({"image": "i", key: "x"}, Submission, "The request")
