"""What the reports and the pages say of the comparison of modules, and of what a pass rests on."""

import pytest

from tests.records import a_run
from twinrun.records.numerics import NOT_ASKED, ModuleGap, Numerics, not_checked
from twinrun.records.verdicts import Verdict
from twinrun.reports import junit, markdown, terminal
from twinrun_service.pages.depths import depth_charts
from twinrun_service.pages.wording import sentence

FOUND = "plain is 1.0% too small."


@pytest.fixture(params=["terminal", "comment", "junit"])
def shown(request):
    show = {
        "terminal": lambda run: terminal.plain(terminal.report(run, "logs")),
        "comment": markdown.comment,
        # Less the case's attributes, which repeat the verdict's reason.
        "junit": lambda run: junit.report(run, "logs").rpartition('">')[2],
    }[request.param]
    return lambda **changes: show(run_with(**changes))


def run_with(**changes):
    target = a_run().targets[0].model_copy(update=changes)
    return a_run(targets=[target], verdict=target.verdict)


@pytest.mark.parametrize("reason", ["Worse.", f"Worse. {FOUND}"])
def test_a_finding_is_said_once(shown, reason):
    assert shown(reason=reason).count(FOUND) == 1


def test_why_nothing_was_compared_is_a_remark_unless_nobody_asked(shown):
    assert "\n- The modules were not compared: it rained.\n" in shown(numerics=not_checked("it rained"))
    assert "modules" not in shown(numerics=NOT_ASKED)


def test_a_pass_says_what_it_rests_on(shown):
    assert "The pass rests on the replay" in shown(verdict=Verdict.NO_HARM, rests_on="replay")
    assert "The pass rests on the suites' intervals" in shown(verdict=Verdict.NO_HARM, rests_on="interval")
    assert "rests on" not in shown()


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        (dict(verdict=Verdict.NO_HARM, rests_on="interval"), "does no harm to plain, within the margin."),
        (dict(verdict=Verdict.NO_HARM, rests_on="replay"), "does no harm to plain, going by the replay."),
        (dict(verdict=Verdict.UNDECIDED), "compute something else. Whether that does harm is undecided."),
        (dict(verdict=Verdict.UNDECIDED, numerics=NOT_ASKED), "not enough evidence on plain to decide."),
    ],
)
def test_the_headline_claims_no_more_than_was_shown(changes, said):
    assert sentence(run_with(**changes)).endswith(said)


def test_one_pass_by_the_replay_keeps_the_margin_out_of_the_headline():
    targets = [run_with(verdict=Verdict.NO_HARM, rests_on=it).targets[0] for it in ("interval", "replay")]
    assert "margin" not in sentence(a_run(targets=targets, verdict="no_harm"))


def charts_of(gaps, module=None):
    modules = [
        ModuleGap(name=name, gain=gain, error=abs(gain), flagged=name == module) for name, gain in gaps
    ]
    return depth_charts(Numerics(finding="diverged", module=module, reason="", modules=modules))


def test_a_bar_ends_at_its_label_from_rounding_to_ruin():
    gaps = {"same": 0, "tiny": 1e-9, "rounded": 0.001, "ruined": 1000, "low": -0.01}
    gain, error = charts_of(gaps.items(), "low")
    for chart, labels in ((gain, ["0.1%", "100%", "-1%"]), (error, ["0.1%", "100%", "1%"])):
        at = {tick.label: tick.at for tick in chart.up}
        assert {line.points[0][1] for line in chart.lines} == {at["0"]}
        [tiny, *ends] = [line.points[1][1] for line in chart.lines]
        assert ends == [at[label] for label in labels]
        assert at["0.01%"] < tiny < at["0"]
        assert (min(at.values()), max(at.values())) == (0, chart.height)
        assert [line.kind for line in chart.lines] == ["after"] * 3 + ["beyond"]
        assert [(mark.x, mark.label) for mark in chart.marks] == [(90, "low")]


def test_a_deep_model_is_labelled_by_a_few_of_its_layers():
    gaps = [(f"language_model.layers.{n // 10}.part{n % 10}", 0.001) for n in range(1000)]
    chart, _ = charts_of(gaps)
    assert [(tick.at, tick.label) for tick in chart.across] == [(n, f"layers.{n}") for n in range(0, 100, 17)]
    assert charts_of([]) == []
