import io

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tests.records import DELTA, a_run
from twinrun.records.results import SuiteResult
from twinrun.records.samples import Sample
from twinrun_service.answers import Answers
from twinrun_service.pages.charts import HEIGHT, Interval, Scale
from twinrun_service.pages.pairs import Parted, pair_of, parted
from twinrun_service.pages.positions import suite_chart, token_gaps
from twinrun_service.pages.rendering import templates
from twinrun_service.pages.spectrograms import spectrogram
from twinrun_service.pages.trends import Measure, trends
from twinrun_service.pages.wording import sentence
from twinrun_service.store import StoredSample


@given(st.lists(st.floats(-1e6, 1e6), min_size=1), st.sampled_from(["", "fraction"]))
def test_a_scale_holds_every_value(values, unit):
    scale = Scale.around(values, unit)
    assert all(0 <= scale.y(value) <= HEIGHT for value in values)
    assert 2 <= len(scale.ticks()) <= 7


def test_a_scale_is_labelled_in_round_numbers():
    assert [tick.label for tick in Scale.around([0.861, 0.893], "fraction").ticks()] == [
        f"{n}%" for n in range(86, 91)
    ]


def test_the_margin_is_on_the_worse_side_of_zero():
    at = Interval.of(DELTA.model_copy(update={"margin": 0.01}))
    assert 0 < at.low < at.point < at.margin < at.high < 50
    assert Interval.of(DELTA.model_copy(update={"margin": 0.01, "higher_is_better": False})).margin > 50
    assert Interval.of(DELTA.model_copy(update={"delta": 0, "low": None, "high": None})) == Interval(
        50, *[None] * 3
    )


@pytest.mark.parametrize(
    ("text", "other", "expected"),
    [
        ("It is 120 now", "It is 125 now", Parted("It is ", "120 now")),
        ("It is", "It is not", Parted("It is", "")),
        ("same", "same", Parted("same", None)),
        ("alone", None, Parted("alone", None)),
    ],
)
def test_answers_part_at_the_start_of_a_word(text, other, expected):
    assert parted(text, other) == expected


def test_a_lost_answer_shows_the_passes_that_lost_it_and_no_failed_request_is_wrong():
    def passes(role, *scores):
        known = dict(
            suite="gsm8k", question="1", target="z", role=role, attempt=1, detail={"target": "so\n#### 7"}
        )
        return [
            StoredSample(
                **known,
                pass_number=n,
                **{"error": "HTTP 500"} if s is None else {"scores": {DELTA.metric: s}},
            )
            for n, s in enumerate(scores, 1)
        ]

    def shown(before, after):
        answers = Answers(question="1", change="lost", unstable=False, before=before, after=after)
        return pair_of(answers, target, target.suites[0])

    target = a_run().targets[0]
    pair = shown(passes("before", 0, 1, 1), passes("after", None, 1, 0))
    assert [(side.badge.label, side.passes) for side in pair.sides.values()] == [
        ("Right", "pass 2; right in 2 of 3"),
        ("Wrong", "pass 3; right in 1 of 2"),
    ]
    assert pair.right == "7"
    pair = shown([], passes("after", None))
    assert (pair.sides["before"], pair.sides["after"].badge) == (None, None)


def test_any_suites_sample_is_shown_as_text_whatever_it_calls_its_details():
    sample = StoredSample(
        **dict(suite="mine", question="1", target="z", role="after", attempt=1),
        tool_calls=[{"function": {"name": "<script>"}}],
        detail={"extracted": 7, "choices": ["yes", "no"], "target": "1", "tokens_sha256": "a"},
    )
    suite = SuiteResult(name="mine", figures={"by_position": [1, 2]})
    answers = Answers(question="1", change=None, unstable=False, before=[sample], after=[sample])
    pair = pair_of(answers, a_run().targets[0], suite)
    assert (pair.right, pair.sides["after"].extracted, pair.gaps, suite_chart(suite)) == (
        "no",
        "7",
        None,
        None,
    )
    shown = templates.get_template("partials/pair.html").module.answer_pair(pair)
    assert "Tool calls" in shown
    assert "&lt;script&gt;" in shown


def test_a_gap_is_drawn_only_between_the_same_tokens():
    def scored(logprobs, **more):
        return Sample(suite="s", question="0", detail={"tokens_sha256": "a", "logprobs": logprobs} | more)

    flat, late = [-1.0] * 4, [-1.0, -1.0, -1.0, -3.0]
    [line] = token_gaps(scored(flat), scored(late)).lines
    assert [y for _, y in line.points] == [80, 80, 80, 0]
    assert token_gaps(scored(flat), scored(late, tokens_sha256="b")) is None
    assert token_gaps(scored(flat, prompt_logprobs=flat), scored(late, prompt_logprobs=late)) is None


def test_a_history_has_a_gap_where_nothing_was_measured_and_marks_a_new_image():
    run = a_run()
    target = run.targets[0].model_copy(update={"deltas": [DELTA]})
    after = target.arms.after.model_copy(update={"base_digest": "sha256:new"})
    later = target.model_copy(update={"arms": target.arms.model_copy(update={"after": after})})
    broken = later.model_copy(update={"deltas": [], "suites": []})
    [chart] = trends([Measure(run, each) for each in (target, later, broken, later)], [])
    assert [len(line.points) for line in chart.lines] == [2, 1]
    assert [(mark.kind, mark.x) for mark in chart.marks] == [("image", 25)]
    assert [dot.link for dot in chart.dots if dot.link] == [f"/runs/{run.id}"] * 3


def test_the_patch_is_not_blamed_when_the_arms_differ_in_more():
    run = a_run()
    target = run.targets[0]
    assert (
        sentence(run.model_copy(update={"targets": [target]})) == "The patch makes plain worse, beyond noise."
    )
    arms = target.arms.model_copy(
        update={"after": target.arms.after.model_copy(update={"args": ["-tp", "2"]})}
    )
    other = run.model_copy(update={"targets": [target.model_copy(update={"arms": arms})]})
    assert sentence(other).startswith("The change makes")


def test_a_spectrogram_shows_a_tone_where_and_when_it_sounds(tmp_path):
    seconds = np.arange(48_000) / 24_000
    soundfile.write(tmp_path / "tone.flac", 0.1 * np.sin(2 * np.pi * 2000 * seconds) * (seconds > 1), 24_000)
    shades = np.array(Image.open(io.BytesIO(spectrogram(tmp_path / "tone.flac"))))
    height, width = shades.shape
    assert shades[:, width // 4].max() == 0
    assert 1 - shades[:, 3 * width // 4].argmax() / height == pytest.approx(2000 / 8000, abs=0.02)
