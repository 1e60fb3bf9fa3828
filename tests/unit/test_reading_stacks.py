"""Stacks as people keep them, and how each patch fares on those before it."""

import difflib
import subprocess
from email.message import EmailMessage
from itertools import pairwise
from pathlib import Path

import pytest

from tests.conftest import tool
from twinrun.errors import BadInput
from twinrun.fixes.drafts import draft_from_files, write_draft
from twinrun.patches import apply_patch, apply_to_folder, parse_patch, read_patch

PATH = "vllm/config/model.py"


def source(**values):
    return "".join(f"v{n} = {values.get(f'v{n}', n)!r}\n" for n in range(40))


def diff(old, new, path=PATH, prefixes=("a/", "b/")):
    sides = (text.splitlines(keepends=True) for text in (old, new))
    return "".join(difflib.unified_diff(*sides, *(prefix + path for prefix in prefixes)))


STATES = [source(), source(v5="é"), source(v5="é", v30=0), source(v5="b", v30=0)]
DIFFS = [diff(old, new) for old, new in pairwise(STATES)]
SUBJECTS = ["[Bugfix] Set v5 to é", "Zero v30", "Rewrite v5"]
NAMES = ["0001-Bugfix-Set-v5-to-é.patch", "0002-Zero-v30.patch", "0003-Rewrite-v5.patch"]


def stack(*texts):
    return parse_patch((f"{number}.diff", text) for number, text in enumerate(texts, 1))


def applied(patch, text):
    return apply_patch(patch, dict.fromkeys(patch.paths) | {PATH: text.encode()})


def statuses(application):
    return [own.status for _, own in application.patches]


def assert_is_the_stack(patch, names=NAMES):
    assert [(part.name, part.subject) for part in patch.patches] == list(zip(names, SUBJECTS, strict=True))
    assert applied(patch, STATES[0]).changes[0].after.decode() == STATES[-1]


@pytest.mark.parametrize(
    ("there", "expected", "whole"),
    [
        (STATES[0], "applies applies applies", "applies"),
        (STATES[1], "already_applied applies applies", "applies"),
        (source(v30=0), "applies already_applied applies", "applies"),
        (source(v5="b"), "already_applied applies already_applied", "applies"),
        (STATES[3], "already_applied already_applied already_applied", "already_applied"),
        (source(v30=7), "applies drifted applies", "drifted"),
    ],
)
def test_each_patch_is_applied_on_those_before_it(there, expected, whole):
    found = applied(stack(*DIFFS), there)
    assert (statuses(found), found.status) == (expected.split(), whole)
    assert [change.after.decode() for change in found.changes] == ([STATES[3]] if whole == "applies" else [])
    for number, status in enumerate(expected.split(), 1):
        said = [line for line in (*found.skipped, *found.problems) if line.startswith(f"{number}.diff: ")]
        assert len(said) == (status != "applies")


def test_a_patch_that_needs_a_drifted_one_says_so():
    found = applied(stack(*DIFFS), source(v5=77))
    assert statuses(found) == ["drifted", "applies", "drifted"]
    assert found.problems[-1] == "3.diff: It may only need 1.diff, which drifted before it."


def test_only_the_end_of_a_stack_has_to_parse():
    broken = STATES[1] + "def f(:\n"
    breaks, mends = diff(STATES[1], broken), diff(broken, STATES[1] + "def f(): ...\n")
    assert applied(stack(DIFFS[0], breaks, mends), STATES[0]).status == "applies"
    assert statuses(applied(stack(DIFFS[0], breaks, DIFFS[1]), STATES[0])) == [
        "applies",
        "drifted",
        "applies",
    ]


def test_a_patch_of_tests_alone_stops_nothing():
    patch = stack(diff("a\n", "b\n", "tests/test_a.py"), DIFFS[0])
    assert [applied(patch, state).status for state in STATES[:2]] == ["applies", "already_applied"]


def test_patches_of_one_name_are_told_apart():
    patch = parse_patch([("a/fix.diff", DIFFS[0]), ("b/fix.diff", DIFFS[1])])
    assert [part.name for part in patch.patches] == ["fix.diff", "2-fix.diff"]


def mail(number, *, tag="PATCH", cte="8bit", attached=False, body=None, start="- Fri Mar  6 10:00:00 2026"):
    message = EmailMessage()
    message["From"] = "Keeper <keeper@example.invalid>"
    message["Subject"] = f"[{tag} {number}/3] {SUBJECTS[number - 1] if number else 'The series'}"
    text = body or DIFFS[number - 1]
    message.set_content("Why:\n- this\n+ that\n---\n" + ("" if attached else f"{text}-- \nKeeper\n"), cte=cte)
    if attached:
        message.add_attachment(text.encode(), "application", "octet-stream", filename="x.patch")
    return (f"From {start}\n" if start else "") + message.as_bytes().decode() + "\n"


@pytest.mark.parametrize(
    "form",
    [
        {},
        {"cte": "quoted-printable"},
        {"cte": "base64", "tag": "RFC PATCH v2"},
        {"attached": True},
        {"start": "17@xxx Fri Mar 06 10:00:00 +0000 2026"},
    ],
    ids=str,
)
def test_a_mail_clients_mailbox(tmp_path, form):
    suggestion = mail(2, body=diff(STATES[2], source())).replace("Subject: ", "Subject: Re: ")
    mails = [mail(3, **form), mail(0, body="Hello\n"), mail(1, **form), suggestion, mail(2, **form)]
    (file := tmp_path / "inbox").write_bytes("".join(mails).replace("\n", "\r\n").encode())
    patch = read_patch([file])
    assert_is_the_stack(patch)
    assert ["is a reply" in line for line in patch.skipped] == [True]


def test_a_mailbox_with_a_gap_or_two_versions():
    assert "lacks number 2" in stack(mail(1) + mail(3)).skipped[0]
    with pytest.raises(BadInput, match="several versions"):
        stack(mail(1) + mail(1, tag="PATCH v2"))
    with pytest.raises(BadInput, match=r"1\.diff, 0002-Zero-v30\.patch: .*damaged"):
        stack(mail(1) + mail(2, body=DIFFS[1].replace("+v30", "+a\n+v30")))


def test_a_folder_is_read_by_number_or_by_its_series(tmp_path):
    names = ["1.eml", "2.patch", "10.patch"]
    for number, name in enumerate(names, 1):
        (tmp_path / name).write_text(mail(number, start=None))
    (tmp_path / "0-cover.patch").write_text(mail(0, body="Hello\n"))
    for other in ("README", "._2.patch"):
        (tmp_path / other).write_text("no patch")
    assert_is_the_stack(read_patch([tmp_path]), names)
    (tmp_path / "series").write_text("# ours\r\n2.patch -p1\r\n\r\n1.eml  # second\r\n", "utf-16")
    assert [part.name for part in read_patch([tmp_path]).patches] == ["2.patch", "1.eml"]


@pytest.mark.parametrize(("file", "message"), [("notes.txt", "holds no patch"), ("fix.yaml", "is a fix")])
def test_a_folder_of_something_else(tmp_path, file, message):
    (tmp_path / file).write_text("a: 1")
    with pytest.raises(BadInput, match=message):
        read_patch([tmp_path])


@pytest.fixture
def git(tmp_path):
    def git(*words):
        who = ["-c", "user.name=Keeper", "-c", "user.email=keeper@example.invalid"]
        command = [tool("git"), "-C", tmp_path / "fork", *who, *words]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout

    (file := tmp_path / "fork" / PATH).parent.mkdir(parents=True)
    git("init", "-b", "main")
    for state, subject in zip(STATES, ["Base", *SUBJECTS], strict=True):
        file.write_text(state)
        git("add", ".")
        git("commit", "-m", f"{subject}\n\n{DIFFS[1]}")
    return git


def test_a_range_of_git_and_what_git_makes_of_it(git, tmp_path, monkeypatch):
    (tmp_path / "series.mbox").write_text(git("format-patch", "--stdout", "--cover-letter", "HEAD~3"))
    (tmp_path / "log.diff").write_text(git("log", "-p", "--reverse", "HEAD~3.."))
    for setting in ("diff.noprefix", "color.ui"):
        git("config", setting, "true")
    for name in ("series.mbox", "log.diff", "fork:HEAD~3..main"):
        assert_is_the_stack(patch := read_patch([tmp_path / name]))
        assert patch.patches[-1].commit == git("rev-parse", "HEAD").strip()
    monkeypatch.chdir(tmp_path / "fork")
    assert [part.name for part in read_patch([Path("HEAD~1..")]).patches] == ["0001-Rewrite-v5.patch"]


def test_a_merge_is_one_patch_with_all_that_it_brought(git, tmp_path):
    git("checkout", "-b", "keeper", "HEAD~3")
    git("merge", "--no-ff", "-m", "Take the fixes", "main")
    patch = read_patch([tmp_path / "fork:HEAD~1..HEAD"])
    assert applied(patch, STATES[0]).changes[0].after.decode() == STATES[3]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("fork:HEAD..HEAD~1", "has no commits"),
        ("fork:nowhere..HEAD", "git cannot read it as a range"),
        ("fork:--output=x..HEAD", "git cannot read it as a range"),
        ("fork", "Name its commits"),
        ("fork/../lost.diff", "Cannot read"),
    ],
)
def test_a_bad_range_is_explained(git, tmp_path, name, message):
    with pytest.raises(BadInput, match=message):
        read_patch([tmp_path / name])


def test_a_new_fix_keeps_the_names_and_subjects(git, tmp_path):
    draft = draft_from_files([tmp_path / "fork:HEAD~3..HEAD"], "vllm:1", ["csrc/rocm"])
    fix = write_draft(draft, tmp_path / "mine", None)
    assert_is_the_stack(read_patch(fix.patch_paths))
    assert fix.file.skip == ["csrc/rocm"]


@pytest.fixture
def site(tmp_path):
    for path in (PATH, "vllm/envs.py", "vllm/ray/env.py", "ray/actor.py", "vllm_omni/engine/stage.py"):
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(STATES[0])
    return tmp_path


@pytest.mark.parametrize(
    ("prefixes", "path", "meant"),
    [
        (("", ""), f"/usr/local/lib/python3.12/dist-packages/{PATH}", PATH),
        (("a/", "b/"), f"opt/conda/site-packages/{PATH}", PATH),
        (("", ""), f"/home/keeper/vllm/{PATH}", PATH),
        (("a/", "b/"), f"opt/vllm/{PATH}", PATH),
        (("", ""), f"vllm-0.29.0/{PATH}", PATH),
        (("/tmp/kept/", "/venv/lib/python3.12/site-packages/vllm/config/"), "model.py", PATH),
        (("a/", "b/"), "config/model.py", PATH),
        (("./", "./"), "envs.py", "vllm/envs.py"),
        (("a/", "b/"), "engine/stage.py", "vllm_omni/engine/stage.py"),
        (("a/", "b/"), "ray/env.py", "vllm/ray/env.py"),
        (("a/", "b/"), "ray/actor.py", "ray/actor.py"),
    ],
)
def test_paths_from_anywhere(site, prefixes, path, meant):
    found = apply_to_folder(stack(diff(*STATES[:2], path, prefixes)), site)
    assert [(change.path, change.after.decode()) for change in found.changes] == [(meant, STATES[1])]


def test_a_new_file_goes_where_the_patch_before_it_went(site):
    new = "--- /dev/null\n+++ b/config/new.py\n@@ -0,0 +1 @@\n+a = 1\n"
    found = apply_to_folder(stack(diff(*STATES[:2], "config/model.py"), new), site)
    assert [change.path for change in found.changes] == [PATH, "vllm/config/new.py"]


def test_a_file_beside_the_package_is_not_taken_for_one_inside_it():
    with pytest.raises(BadInput, match="not inside a package"):
        stack(DIFFS[0] + diff("a\n", "b\n", "envs.py"))


@pytest.mark.parametrize("pattern", ["csrc/rocm", "./csrc/rocm/", "*.cu", "csrc/rocm/gemm.cu"])
def test_skip_leaves_out_what_it_names_and_nothing_else(pattern):
    files = [("x.diff", DIFFS[0] + diff("a\n", "b\n", "csrc/rocm/gemm.cu"))]
    patch = parse_patch(files, [pattern])
    assert (patch.paths, patch.left_out) == ([PATH], ["csrc/rocm/gemm.cu"])
    with pytest.raises(BadInput, match=r"csrc/rocm2/gemm\.h is compiled"):
        parse_patch([*files, ("y.diff", diff("a\n", "b\n", "csrc/rocm2/gemm.h"))], [pattern])
