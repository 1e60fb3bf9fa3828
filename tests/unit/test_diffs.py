import difflib

import pytest

from twinrun.errors import BadInput
from twinrun.patches import FileChange, apply_patch, changed_code, parse_diff, parse_patch, read_patch

PATH = "vllm/model.py"
OLD = "".join(f"v{n} = {n}\n" for n in range(30))
NEW = OLD.replace("v5 = 5", "v5 = 'é'").replace("v25 = 25\n", "")
BODY = "    a = 1\n    b = 2\n    c = 3\n    d = 4\n    e = 5\n    f = 6\n    g = 7\n"
TWINS = f"class A:\n{BODY}class B:\n{BODY}"


def diff(old=OLD, new=NEW, path=PATH, context=3):
    lines = difflib.unified_diff(
        old.splitlines(True), new.splitlines(True), f"a/{path}", f"b/{path}", n=context
    )
    return "".join(lines)


def apply(text, source, path=PATH):
    return apply_patch(parse_diff(text, "x.diff"), {path: None if source is None else source.encode()})


def patched(text, source, path=PATH):
    application = apply(text, source, path)
    assert application.problems == []
    return application.changes[0].after.decode()


def test_a_diff_applies_once():
    assert patched(diff(), OLD) == NEW
    again = apply(diff(), NEW)
    assert (again.status, again.changes) == ("already_applied", [])


def test_lines_may_have_moved():
    def moved(text):
        return "import os\n" * 4 + text.replace("v15 ", "w = 0\nv15 ")

    assert patched(diff(), moved(OLD)) == moved(NEW)
    assert apply(diff(), moved(NEW)).status == "already_applied"


def test_a_miss_changes_nothing_and_shows_the_nearest_match():
    application = apply(diff(), OLD.replace("v24 = 24", "v24 = 0"))
    assert (application.status, application.changes) == ("drifted", [])
    assert "hunk 2" in application.problems[0]
    assert "25 ! v24 = 0" in application.problems[0]


def test_half_of_a_patch_is_not_fine():
    application = apply(diff(), OLD.replace("v25 = 25\n", ""))
    assert application.status == "drifted"
    assert f"already: hunk 2 of {PATH}. The files lack hunk 1" in application.problems[0]


def test_a_hunk_that_fits_twice_is_placed_only_by_its_line_or_its_heading():
    wanted = f"class A:\n{BODY}class B:\n{BODY.replace('d = 4', 'd = 0')}"
    text = diff(TWINS, wanted)
    assert patched(text, TWINS) == wanted
    assert "fits at lines 3, 11" in apply(text, "\n" + TWINS).problems[0]
    assert patched(text.replace(" @@\n", " @@ class B:\n"), "\n" + TWINS) == "\n" + wanted


@pytest.mark.parametrize(("line", "status"), [("d = 0", "already_applied"), ("d = 9", "drifted")])
@pytest.mark.parametrize("shift", [0, 1, 8])
def test_a_look_alike_in_another_class_is_left_alone(line, status, shift):
    def source(line):
        return f"class A:\n{BODY}class B:\n{BODY.replace('d = 4', line)}"

    text = diff(TWINS, source("d = 0")).replace(" @@\n", " @@ class B:\n")
    assert apply(text, "\n" * shift + source(line)).status == status


def test_an_appended_function_is_added_once_and_never_inside_another():
    old = "def f():\n    a()\n"
    text = diff(old, old + "def g():\n    b()\n")
    assert apply(text, patched(text, old)).status == "already_applied"
    assert "now goes on" in apply(text, old + "    c()\n").problems[0]


def test_an_insertion_without_context_is_not_placed_by_its_number_alone():
    assert "no context" in apply(diff(OLD, OLD.replace("v9 ", "w = 0\nv9 "), context=0), OLD).problems[0]


def test_a_patch_that_changes_nothing_does_not_apply():
    for text in (diff() + diff(NEW, OLD), diff(path="tests/test_model.py")):
        assert apply(text, OLD).problems == ["The patch changes nothing in the installed package."]


def test_the_result_must_parse():
    assert "does not compile" in apply(diff(OLD, OLD + "return 1\n"), OLD).problems[0]
    config = "vllm/configs/E=8,N=14336.json"
    assert "not valid JSON" in apply(diff("{}\n", "{,}\n", config), "{}\n", config).problems[0]
    assert patched(diff("{}\n", "[]\n", config), "{}\n", config) == "[]\n"


def test_syntax_that_the_unpatched_file_has_too_is_not_the_fault_of_the_patch():
    application = apply(diff(), OLD + "syntax from the future\n")
    assert application.status == "applies"
    assert "syntax check" in application.skipped[0]


def test_a_file_keeps_its_line_ends_and_its_mark():
    def saved(text):
        return "\ufeff" + text.replace("\n", "\r\n")

    assert patched(diff(), saved(OLD)) == saved(NEW)
    first = OLD.replace("v0 = 0", "import os\nv0 = 0")
    assert patched(diff(OLD, first), saved(OLD)) == saved(first)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_a_diff_is_the_same_however_it_was_saved(tmp_path, encoding, end):
    (path := tmp_path / "naïve.diff").write_bytes(diff().rstrip("\n").replace("\n", end).encode(encoding))
    assert (
        read_patch([path]) == parse_diff("\ufeff" + diff().replace("\n", end), "x") == parse_diff(diff(), "x")
    )


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("vllm/model.py", "vllm/model.py"),
        ("./vllm/model.py.orig\t2026-01-01 10:00:00", "./vllm/model.py\t2026-01-02 10:00:00"),
        ("vllm.orig/model.py", "vllm/model.py"),
        ("old/vllm/model.py", "new/vllm/model.py"),
        ("a/vllm/model.py ", "b/vllm/model.py  "),
        ("i/vllm/model.py", "w/vllm/model.py"),
        ("a/src/vllm/model.py", "b/src/vllm/model.py"),
    ],
)
def test_file_names_as_tools_write_them(old, new):
    assert patched(diff().replace(f"a/{PATH}", old).replace(f"b/{PATH}", new), OLD) == NEW


@pytest.mark.parametrize(
    "path",
    [
        "tests/kernels/test.cu",
        "docs/a.md",
        "README.md",
        "examples/a.py",
        ".buildkite/a.yaml",
        "requirements/test.txt",
        "vllm/lora/README.md",
    ],
)
def test_what_no_server_runs_is_skipped_and_listed(path):
    patch = parse_diff(diff(path=path) + diff(), "x")
    assert patch.paths == [PATH]
    assert [path in line for line in apply_patch(patch, {PATH: OLD.encode()}).skipped] == [True]


@pytest.mark.parametrize("path", ["vllm/benchmarks/serve.py", "vllm/tests/a.py", "vllm/chat.jinja"])
def test_everything_in_the_package_is_patched(path):
    assert patched(diff(path=path), OLD, path) == NEW


@pytest.mark.parametrize(
    "path",
    [
        "csrc/quant/fp4.cu",
        "csrc/moe/generate_kernels.py",
        "CMakeLists.txt",
        "setup.py",
        "pyproject.toml",
        "requirements/cuda.txt",
        "docker/Dockerfile",
        "tools/install_deepgemm.sh",
        "vllm/kernels/a.cpp",
    ],
)
def test_compiled_code_and_the_build_are_refused(path):
    with pytest.raises(BadInput, match="compare two images"):
        parse_diff(diff() + diff(path=path), "x")


@pytest.mark.parametrize(
    "path", ["../a.py", "vllm/../../a.py", "/etc/a.py", "tests/../vllm/a.py", "vllm\\..\\a.py"]
)
def test_no_path_leaves_the_package(path):
    with pytest.raises(BadInput, match="leaves the package"):
        parse_diff(diff(path=path), "x")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not a unified diff"),
        ("<html>Not Found</html>", "not a unified diff"),
        (diff()[:-20], "damaged"),
        (diff() + "+extra = 1\n", "belongs to no hunk"),
        (diff().replace("@@ -23,7 +23,6 @@", "@@ ... @@"), "belongs to no hunk"),
        (diff() + "--- a/vllm/b.py\n", "belongs to no hunk"),
        (diff() + "--- a/vllm/b.py\n+++ b/vllm/b.py\n", "cut off"),
        (diff() + "diff --git a/vllm/b.py b/vllm/b.py\nindex 1234567..89abcde 100644\n", "cut off"),
        (diff() + "Only in new/vllm: b.py\n", "diff -ruN"),
        (diff() + "Binary files a/vllm/b.npy and b/vllm/b.npy differ\n", "binary"),
        ("diff --cc vllm/a.py\n", "merge"),
        (diff(path="model.py"), "not inside a package"),
    ],
    ids=lambda value: value[-20:],
)
def test_no_part_of_a_damaged_diff_is_dropped(text, message):
    with pytest.raises(BadInput, match=f"x.diff: .*{message}"):
        parse_diff(text, "x.diff")


def test_the_limit_holds_for_all_of_a_patchs_files_together():
    with pytest.raises(BadInput, match=r"second\.diff .* 16 MiB"):
        parse_patch([("first.diff", "x" * (9 << 20)), ("second.diff", "é" * (4 << 20))])


@pytest.mark.parametrize("root", ["opt/venv/lib/python3.11/site-packages", "dist-packages"])
def test_a_diff_made_in_an_installation(root):
    assert patched(diff(path=f"{root}/{PATH}"), OLD) == NEW


def test_a_mailbox_whose_messages_look_like_changes():
    mail = (
        "From me@example.invalid Fri Mar  6 10:00:00 2026\nSubject: x\n\n- why\n+ how\n---\n{}-- \n2.40\n\n"
    )
    last = NEW.replace("v15 = 15", "v15 = 0")
    assert patched(mail.format(diff()) + mail.format(diff(NEW, last)), OLD) == last


def test_new_and_deleted_files_under_prefixes_of_the_users_own():
    header = "diff --git stock/vllm/{0} mine/vllm/{0}\n{1} file mode 100644\n"
    text = header.format("a.py", "new") + "--- /dev/null\n+++ mine/vllm/a.py\n@@ -0,0 +1 @@\n+a = 1\n"
    text += header.format("b.py", "deleted") + "--- stock/vllm/b.py\n+++ /dev/null\n@@ -1 +0,0 @@\n-b = 1\n"
    changes = apply_patch(parse_diff(text, "x"), {"vllm/a.py": None, "vllm/b.py": b"b = 1\n"}).changes
    assert [change.after for change in changes] == [b"a = 1\n", None]


def test_a_huge_diff_is_refused(tmp_path):
    with (path := tmp_path / "huge.diff").open("wb") as file:
        file.truncate(17 << 20)
    with pytest.raises(BadInput, match="16 MiB"):
        read_patch([path])


MODULE = '''\
SIZE = 1
class A:
    kind = "a"
    class B:
        async def run(self):
            return 2
    def f(self, x=3):
        """Doc."""
        def inner():
            return 4  # why
        return inner
def g():
    return 5
'''


@pytest.mark.parametrize(
    ("old", "new", "functions", "module_level"),
    [
        ("return 4", "return 0", ["A.f"], False),
        ("x=3", "x=0", ["A.f"], False),
        ("return 2", "return 0", ["A.B.run"], False),
        ("Doc.", "Other.", [], False),
        ("# why", "\n", [], False),
        ("SIZE = 1", "SIZE = 0", [], True),
        ('"a"', '"b"', [], True),
        ("def g", "def h(): pass\ndef g", ["h"], False),
        ("def g", "def h", ["h"], True),
        ("return 5", "syntax from the future", [], True),
    ],
)
def test_changed_code(old, new, functions, module_level):
    code = changed_code(FileChange(PATH, MODULE.encode(), MODULE.replace(old, new).encode()))
    assert (code.functions, code.module_level) == (functions, module_level)


def test_changed_code_of_new_deleted_and_data_files():
    assert changed_code(FileChange(PATH, None, MODULE.encode())).functions == ["A.B.run", "A.f", "g"]
    assert changed_code(FileChange(PATH, b"", None)).module_level
    assert changed_code(FileChange("vllm/a.json", b"{}", b"{ }")).module_level
