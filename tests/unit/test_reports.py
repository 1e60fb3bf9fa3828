import io
from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from rich.console import Console

from tests.records import a_run
from twinrun.records.samples import Sample
from twinrun.reports import markdown, terminal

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
