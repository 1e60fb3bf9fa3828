import io
from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from rich.console import Console

from tests.records import a_run
from twinrun.records.samples import Sample
from twinrun.records.verdicts import Verdict
from twinrun.reports import markdown, pull_request, terminal
from twinrun.reports.pull_request import Outcome
from twinrun_service.bot.events import command_in

MARKUP = [
    "<img src=x>",
    "**b**",
    "_i_",
    "[a](b)",
    "![a](b)",
    "`",
    "```",
    "|",
    "\\",
    "\n",
    "\n\n# h",
    "</details>",
]
MARKUP += [
    "@someone",
    "#12",
    "http://x.test",
    "1. ",
    "- ",
    "> ",
    "~~s~~",
    "&amp;",
    "---",
    "===",
    " ",
    "a",
    "\r",
]


def comment_with(text):
    sample = Sample(suite="gsm8k", question=text, answer=text)
    return markdown.comment(a_run(text=text), [markdown.ChangedAnswer("a", sample, sample)])


def structure(comment):
    """Every element but text and inline code, which is all that somebody else's words may become."""
    tokens = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(comment)
    flat = [inner for token in tokens for inner in (token, *(token.children or []))]
    prose = "".join(token.content for token in flat if token.type == "text")
    return [token.type for token in flat if token.type not in ("text", "code_inline")], prose


@given(st.lists(st.sampled_from(MARKUP), min_size=1, max_size=5).map(lambda parts: "".join(parts) + "z"))
@example("@a\\|b")
def test_other_peoples_text_stays_text_in_a_comment(text):
    elements, prose = structure(comment_with(text))
    assert elements == structure(comment_with("plain"))[0]
    assert not any(live in prose for live in ("@", "#12", "://"))


@pytest.mark.parametrize(
    "part",
    [
        "## twinrun: `regressed`",
        "| 89.00% | 87.00% | -2.00 pt | -3.10 to -0.90 pt | 1319 | 40 | 14 | regressed |",
        "2 lost, of which 1 flip anyway; 1 gained",
        "bbbbbbbbbbbb | opened; plain entered",
        "```sh\nplain\n```",
    ],
)
def test_a_comment_has_the_verdict_and_its_evidence(part):
    assert part in comment_with("plain")


def test_a_comment_fits_githubs_limit():
    run = a_run(text="word " * 100)
    comment = markdown.comment(run.model_copy(update={"targets": run.targets * 10}))
    assert len(comment) < 65_536
    assert "twinrun show 0123456789ab" in comment


def test_a_log_line_cannot_steer_the_terminal():
    console = Console(file=io.StringIO(), width=200)
    console.print(terminal.report(a_run(text="[bold]\x1b[2J:smile:"), Path("artifacts")))
    assert "\x1b" not in console.file.getvalue()
    assert "[bold]\ufffd[2J:smile:" in console.file.getvalue()


def test_a_comment_leads_with_the_verdict_and_the_module_and_links_to_the_run():
    lines = markdown.comment(a_run(text="layers.13"), url="https://ours.test/a (b)/runs/1").splitlines()
    assert lines[0] == "## twinrun: `regressed`, first differing in `layers.13`"
    assert "[run `0123456789ab`](https://ours.test/a%20%28b%29/runs/1)" in lines[2]


def failed_with(text):
    """Wherever a message of several lines is shown: a drift, a run's problem, a refusal and a notice."""
    message = f"{text}z\n{text}z".replace("\n", "z\n", 1).lstrip()
    run = a_run(problem={"message": message})
    drifted = run.targets[0].model_copy(update={"reason": message, "patch_status": "drifted"})
    report = markdown.comment(run.model_copy(update={"targets": [drifted]}))
    outcomes = [
        Outcome("a", "c" * 40, "finished", run=run, report=report),
        Outcome("b", "c" * 40, problem=message),
    ]
    return pull_request.comment(outcomes, notice=message) + pull_request.stale(outcomes, "d" * 40, message)


@given(st.lists(st.sampled_from([*MARKUP, "/twinrun", "!12"]), min_size=1, max_size=5).map("".join))
def test_a_message_of_several_lines_stays_text(text):
    elements, prose = structure(comment := failed_with(text))
    assert elements == structure(failed_with("plain"))[0]
    assert not any(live in prose for live in ("@", "#12", "!12", "://"))
    assert command_in(comment) is None


def test_a_drift_keeps_its_lines():
    assert "\n    12 !     a = 1\n    13       b = 2" in failed_with(
        "It drifted:\n    12 !     a = 1\n    13       b = 2"
    )


@pytest.mark.parametrize("verdict", Verdict)
def test_only_a_pass_is_a_success(verdict):
    state = Outcome(None, "c" * 40, "finished", run=a_run(verdict=verdict)).state
    assert (state == "success") == (verdict in ("fixed", "improved", "no_harm"))


def test_a_comment_on_many_runs_fits_and_leads_with_the_worst():
    runs = [a_run(verdict="no_harm")] * 19 + [a_run(text="word " * 300)]
    outcomes = [
        Outcome(f"t{n}", "c" * 40, "finished", run=run, report=markdown.comment(run))
        for n, run in enumerate(runs)
    ]
    comment = pull_request.comment([*outcomes, Outcome("slow", "c" * 40)])
    assert len(comment) < 65_536 < sum(len(outcome.report) for outcome in outcomes)
    assert comment.startswith("## twinrun: `regressed`")
    assert pull_request.comment([outcomes[0], Outcome("slow", "c" * 40)]).startswith("## twinrun: `running`")
