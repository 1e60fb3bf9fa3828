"""The manual's examples are ones that today's twinrun takes, and its links lead somewhere."""

import json
import re
import shlex
import tomllib
from pathlib import Path

import pytest
from markdown_it import MarkdownIt
from typer.main import get_command

from twinrun.fixes.folders import FixFile
from twinrun.records.documents import parse_document
from twinrun_service.cli.main import app
from twinrun_service.orders import BisectOrder, Submission
from twinrun_service.settings import Settings

ROOT = Path(__file__).parents[2]
PAGES = {
    page: MarkdownIt().enable("table").parse(page.read_text())
    for page in [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").rglob("*.md"))]
}


def blocks(*languages):
    return [token.content for page in PAGES.values() for token in page if token.info in languages]


def commands(program):
    lines = (line for block in blocks("sh", "console") for line in block.replace("\\\n", "").splitlines())
    typed = (line.removeprefix("$ ").removeprefix(".venv/bin/") for line in lines)
    return [shlex.split(line, comments=True)[1:] for line in typed if line.startswith(f"{program} ")]


def leaves(command, name="twinrun"):
    inner = getattr(command, "commands", {})
    return [leaf for word in inner for leaf in leaves(inner[word], f"{name} {word}")] or [(name, command)]


@pytest.mark.parametrize("words", commands("twinrun"), ids=" ".join)
def test_a_command_is_accepted(words):
    command = get_command(app)
    while hasattr(command, "commands"):
        command, words = command.commands[words[0]], words[1:]
    assert command.make_context("twinrun", list(words)).args == []


@pytest.mark.parametrize("words", [words for words in commands("curl") if "--json" in words])
def test_a_request_is_accepted(words):
    body = json.loads(words[words.index("--json") + 1])
    model = {"runs": Submission, "bisections": BisectOrder}[words[0].rpartition("/")[2]]
    assert model(**body).model_fields_set == set(body)


@pytest.mark.parametrize("text", blocks("toml"), ids=lambda text: text[:20])
def test_settings_are_accepted(text):
    values = tomllib.loads(text)
    assert Settings(**values).model_fields_set >= set(values)


@pytest.mark.parametrize(
    "text", [text for text in blocks("yaml") if "\ntargets:" in text], ids=lambda text: text[:20]
)
def test_a_fix_is_accepted(text):
    assert parse_document(text, FixFile, "the manual").targets


def test_every_command_and_option_is_in_the_manual():
    manual = "".join(page.read_text() for page in PAGES)
    for name, command in leaves(get_command(app)):
        options = [p.opts for p in command.params if p.opts[0].startswith("--")]
        assert name in manual
        assert [opts for opts in options if not any(re.search(rf"{o}\b(?!-)", manual) for o in opts)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = [
        part.attrs["href"]
        for token in PAGES[page]
        for part in token.children or []
        if part.type == "link_open"
    ]
    for path, _, anchor in (link.partition("#") for link in links if "://" not in link):
        target = (page.parent / path).resolve() if path else page
        assert target.exists()
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_readme_lists_every_page():
    readme, pages = (ROOT / "README.md").read_text(), (ROOT / "docs").rglob("*.md")
    assert [page.name for page in pages if f"({page.relative_to(ROOT)})" not in readme] == []
