import ast
import re
import textwrap
from pathlib import Path

import pytest
import yaml
from hypothesis import event, given
from hypothesis import strategies as st

from twinrun.errors import BadInput
from twinrun.patches import apply_patch, read_patch

PATH = "vllm/model.py"
SOURCE = """\
import torch


class Other:
    def load(self, weights):
        return loaded


class Model:
    def __init__(self, config):
        self.head = Head(config.size, name="head")
        self.fused = Fused(config)
        if config.split:
            self.split = True
        else:
            self.split = False
        self.done = True

    @torch.no_grad()
    def load(self, weights):
        loaded = set()
        for name in weights:
            # Not used.
            if name == "scale":
                continue
            loaded.add(name)
        # All of them.
        return loaded
"""
HEAD = {"in": "Model.__init__", "find": 'Head(config.size, name="head")', "replace": "Head(config.size, 2)"}
FILL = {"in": "Model.load", "find": "return loaded", "before": "if not loaded:\n    fill()\n"}
SKIP = {"in": "Model.load", "find": 'if name == "scale":\n    continue\n', "delete": True}
RANGE = {
    "in": "Model.__init__",
    "find": "self.fused =",
    "through": "if config.split",
    "replace": "self.up = 1",
}


@pytest.fixture(scope="module")
def edits(tmp_path_factory):
    path = tmp_path_factory.mktemp("edits") / "edits.yaml"

    def read(*entries):
        path.write_text(yaml.safe_dump({"edits": [{"file": PATH, **entry} for entry in entries]}))
        return read_patch([path])

    return read


def apply(patch, source=SOURCE):
    return apply_patch(patch, dict.fromkeys(patch.paths, source.encode()))


def patched(patch, source=SOURCE):
    """Also checks that a second application changes nothing."""
    application = apply(patch, source)
    assert application.problems == []
    result = application.changes[0].after.decode()
    assert apply(patch, result).status == "already_applied"
    return result


def fingerprinted(edits, entry):
    return {**entry, "fingerprint": re.search(r"fingerprint: (\w+)", apply(edits(entry)).problems[0])[1]}


def test_an_insertion_lands_in_its_scope_above_the_comment(edits):
    expected = SOURCE.replace("        # All", "        if not loaded:\n            fill()\n        # All")
    assert patched(edits(FILL)) == expected


def test_after_means_after_the_whole_statement(edits):
    edit = {"in": "Model.__init__", "find": "config.split", "after": "self.seen = 1"}
    assert patched(edits(edit)) == SOURCE.replace("self.done", "self.seen = 1\n        self.done")


def test_a_deletion_takes_its_comment(edits):
    assert patched(edits(SKIP)) == re.sub(r" +# Not used.\n.*\n.*continue\n", "", SOURCE)


def test_layout_comments_quotes_and_trailing_commas_do_not_matter(edits):
    source = SOURCE.replace('(config.size, name="head")', "(\n  config.size,  # wide\n  name = 'head',\n)")
    assert patched(edits(HEAD), source) == SOURCE.replace('name="head"', "2")


@pytest.mark.parametrize(
    ("find", "replace"),
    [("b=2,", "b=2, c=3,"), ("b=2", "b=2, c=3,"), ("b=2", "b=2, c=3"), ("a=1,", "a=1,\nc=3,")],
)
@pytest.mark.parametrize("source", ["f(a=1, b=2)\n", "f(\n    a=1,\n    b=2,\n)\n"])
def test_an_argument_is_added_whatever_the_commas(edits, find, replace, source):
    call = ast.parse(patched(edits({"find": find, "replace": replace}), source)).body[0].value
    assert {keyword.arg for keyword in call.keywords} == {"a", "b", "c"}


@pytest.mark.parametrize(
    ("find", "source"),
    [
        ("x = (a)", "x = (a,)\n"),
        ("x[a]", "x[a,]\n"),
        ("size", "size_in = max_size\n"),
        ("x = 1", "x = 1.5\n"),
        ("x = 1", "# x = 1\ny = '''\nx = 1'''\n"),
        ("if a:\n    b()\nc()", "if a:\n    b()\n    c()\n"),
        ("if a:\n    b()\n    c()", "if a:\n    b()\nc()\n"),
        ("a\n(b)", "a(b)\n"),
    ],
)
def test_code_that_means_something_else_does_not_match(edits, find, source):
    assert "is not there" in apply(edits({"find": find, "replace": "z"}), source).problems[0]


def test_an_anchor_that_occurs_twice_is_not_guessed(edits):
    application = apply(edits({"find": "return loaded", "before": "fill()"}))
    assert "occurs 2 times, at lines 6, 28" in application.problems[0]
    assert "defined more than once" in apply(edits(FILL), SOURCE + SOURCE).problems[0]


def test_a_miss_changes_nothing_and_shows_the_nearest_match(edits):
    application = apply(edits(FILL, HEAD), SOURCE.replace("config.size", "config.width"))
    assert (application.status, application.changes) == ("drifted", [])
    assert "11 !         self.head = Head(config.width" in application.problems[0]
    renamed = apply(edits(FILL), SOURCE.replace("class Model", "class NewModel"))
    assert "`NewModel` at line 9" in renamed.problems[0]


def test_a_skipped_optional_edit_is_listed(edits):
    application = apply(edits({**HEAD, "optional": True, "name": "wide"}, FILL), SOURCE.replace("Head", "H"))
    assert application.status == "applies"
    assert application.skipped[0].startswith("Skipped the optional edit 1 (wide)")


def test_half_of_a_patch_is_never_silently_fine(edits):
    half = patched(edits(FILL))
    assert "Only part of the patch" in apply(edits(HEAD, FILL), half).problems[0]
    application = apply(edits({**HEAD, "optional": True}, FILL), half)
    assert (application.status, application.skipped) == (
        "already_applied",
        ["The files lack the optional edit 1."],
    )


def test_a_block_is_not_cut_in_two(edits):
    edit = {"find": "if b:\n    y()", "delete": True}
    assert "goes on" in apply(edits(edit), "if a:\n    x()\nif b:\n    y()\n    z()\n").problems[0]


@pytest.mark.parametrize(("find", "replace"), [("a = 1", "a = 1\nb = 2"), ("a = 1\nc = 3", "c = 3")])
def test_a_replacement_may_hold_its_anchor_or_lie_in_it(edits, find, replace):
    source = "a = 1\nc = 3\n"
    assert patched(edits({"find": find, "replace": replace}), source) == source.replace(find, replace)


def test_an_edit_that_could_not_be_recognised_later_is_refused(edits):
    application = apply(edits({"find": "a = 1", "replace": "b = 2"}), "a = 1\nb = 2\n")
    assert "cannot be recognised" in application.problems[0]


def test_a_range_is_replaced_without_quoting_it(edits):
    patch = edits(fingerprinted(edits, RANGE))
    assert patched(patch) == re.sub(r"(?s)self.fused.*False", "self.up = 1", SOURCE)
    forked = SOURCE.replace("self.split = False", "self.split = fork()")
    assert "has changed since" in apply(patch, forked).problems[0]


def test_a_definition_is_replaced_deleted_or_given_a_neighbour(edits):
    method = fingerprinted(edits, {"in": "Model.load", "replace": "def load(self):\n    return '''a\nb'''\n"})
    assert patched(edits(method)) == SOURCE.split("@")[0] + "def load(self):\n        return '''a\nb'''\n"
    assert "Other" not in patched(edits(fingerprinted(edits, {"in": "Other", "delete": True})))
    renamed = patched(edits(fingerprinted(edits, {"in": "Other", "replace": "class New:\n    pass"})))
    assert [node.name for node in ast.parse(renamed).body[1:]] == ["New", "Model"]
    added = patched(edits({"in": "Model.load", "before": "def save(self):\n    pass"}))
    assert "    def save(self):\n        pass\n\n    @torch" in added


def test_a_definition_may_be_replaced_by_a_part_of_itself(edits):
    edit = fingerprinted(
        edits, {"in": "Model.load", "replace": "def load(self, weights):\n    loaded = set()"}
    )
    assert patched(edits(edit)).endswith("True\n\n    def load(self, weights):\n        loaded = set()\n")


def test_a_docstring_is_indented_like_the_code_around_it(edits):
    old, new = (f'def f():\n    """One.\n\n    Two.\n    """\n    return {n}\n' for n in (1, 2))
    source, expected = ("class A:\n" + textwrap.indent(text, "    ") for text in (old, new))
    assert patched(edits({"find": old, "replace": new}), source) == expected


def test_exactly_one_form_must_fit(edits):
    edit = {"one_of": [{"in": name, "find": "empty", "replace": "zeros"} for name in "fg"]}
    assert patched(edits(edit), "def g():\n    empty( 1 )\n") == "def g():\n    zeros( 1 )\n"
    assert "2 of its forms" in apply(edits(edit), "def f(): empty()\ndef g(): empty()\n").problems[0]
    assert apply(edits(edit), "def f(): ones()\n").status == "drifted"


def test_a_file_for_a_newer_python_is_still_edited(edits):
    assert "fill()" in patched(edits(FILL), "type Shape[T] = list[T]\n" + SOURCE)


def test_a_template_is_edited(edits):
    patch = edits({"file": "vllm/chat.jinja", "find": "{{ bos }}", "replace": "{{ bos }} # it's"})
    assert patched(patch, "{#\n#} {{bos}}\n") == "{#\n#} {{ bos }} # it's\n"


def test_a_diff_may_follow_edits(tmp_path):
    (first := tmp_path / "a.yaml").write_text(f"edits: [{{file: {PATH}, find: a = 1, replace: b = 2}}]")
    (second := tmp_path / "b.diff").write_text(f"--- a/{PATH}\n+++ b/{PATH}\n@@ -1 +1 @@\n-b = 2\n+c = 3\n")
    assert patched(read_patch([first, second]), "a = 1\n") == "c = 3\n"


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ({"find": "a"}, "exactly one of"),
        ({"find": "a", "replace": "b", "delete": True}, "exactly one of"),
        ({"replace": "b"}, "give `find`, `in` or both"),
        ({"find": "# a", "replace": "b"}, "holds no code"),
        ({"find": "a", "replce": "b"}, "did you mean `replace`"),
        ({**HEAD, "optional": True}, "make one required"),
        ({**HEAD, "file": "../a.py"}, "leaves the package"),
        ({**HEAD, "file": "csrc/a.cu"}, "compare two images"),
        ({**HEAD, "file": "tests/a.py"}, "would test nothing"),
        ({**HEAD, "one_of": [HEAD, HEAD]}, "belongs inside `one_of`"),
    ],
)
def test_a_bad_edit_is_explained(edits, edit, message):
    with pytest.raises(BadInput, match=f"edits.yaml: .*{message}"):
        edits(edit)


def test_the_examples_in_the_docs_are_valid(tmp_path):
    page = (Path(__file__).parents[2] / "docs/patches.md").read_text()
    examples = re.findall(r"```yaml\n(.*?)```", page, re.DOTALL)
    assert examples
    for example in examples:
        (path := tmp_path / "edits.yaml").write_text(example)
        assert read_patch([path]).paths == ["vllm/model_executor/models/example.py"]


@st.composite
def mutated(draw):
    """The source with lines dropped, doubled, renamed or added, as long as it compiles."""
    source = SOURCE
    for _ in range(draw(st.integers(0, 4))):
        lines = source.splitlines(True)
        at = draw(st.integers(0, len(lines) - 1))
        line = lines[at]
        margin = re.match(" *", line)[0]
        lines[at] = draw(
            st.sampled_from(
                [
                    "",
                    line * 2,
                    f"{line}{margin}fork_{at}()\n",
                    f"{line}{margin}# return loaded\n",
                    f"{margin}if flag:\n    {line}",
                    re.sub(r"\w+(?=\W*$)", "renamed", line),
                ]
            )
        )
        try:
            compile("".join(lines), PATH, "exec")
            source = "".join(lines)
        except SyntaxError:
            pass
    if draw(st.booleans()):
        source = "if True:\n" + textwrap.indent(source, "    ")
    return source.replace("\n", draw(st.sampled_from(["\n", "\r\n"])))


@pytest.fixture(scope="module")
def whole_patch(edits):
    return edits(HEAD, fingerprinted(edits, RANGE), SKIP, FILL)


@given(mutated())
def test_on_mutated_sources_a_patch_applies_wholly_or_changes_nothing(whole_patch, source):
    application = apply(whole_patch, source)
    event(application.status)
    if application.status != "applies":
        assert (application.status, application.changes) == ("drifted", [])
        assert application.problems
        return
    result = patched(whole_patch, source)
    model = next(n for n in ast.walk(ast.parse(result)) if isinstance(n, ast.ClassDef) and n.name == "Model")
    code = ast.unparse(model)
    assert [code.count(new) for new in ("Head(config.size, 2)", "self.up = 1", "fill()")] == [1, 1, 1]
    assert "'scale'" not in code
    assert re.findall(r"fork_\d+", result) == re.findall(r"fork_\d+", source)
