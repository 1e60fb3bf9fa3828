"""Whatever git and diff write must turn the old tree into exactly the new one."""

import os
import random
import subprocess

import pytest

from tests.conftest import tool
from twinrun.errors import BadInput
from twinrun.patches import apply_patch, parse_diff

NAMES = ["vllm/a.txt", "vllm/b c.txt", "vllm/é.txt", 'vllm/sub/"q".txt', "vllm/sub/d.txt", "vllm/e b/f.txt"]
# Few and awkward, so that hunks fit in several places and lines look like a diff's own.
LINES = ["", "x", "x", "    y", "def f():", "class A:", "-- a", "++ b", "- ", "@@ -1 +1 @@", "\f", "é\u2028z"]
MESSAGE = "Change\n\n- one\n+ two\n---\nQuoted:\ndiff --git a/vllm/no.py b/vllm/no.py\n@@ -1 +1 @@\n-a\n+b"


class Repository:
    def __init__(self, folder):
        self.folder = folder
        self.files = {}
        self.program = tool("git")
        self.git("init", "-q")

    def git(self, *args):
        identity = ["-c", "user.name=t", "-c", "user.email=t@example.invalid"]
        env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
        done = subprocess.run(
            [self.program, *identity, *args], cwd=self.folder, env=env, capture_output=True, check=True
        )
        return done.stdout.decode()

    def commit(self, files):
        for name in self.files:
            (self.folder / name).unlink()
        write(self.folder, files)
        self.files = dict(files)
        self.git("add", "-A")
        self.git("commit", "-q", "--allow-empty", "-m", MESSAGE)


def write(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)


def content(rng, lines):
    return ("\n".join(lines) + rng.choice(["\n", "\n", "\n", ""])).encode() if lines else b""


def evolve(rng, files):
    files = dict(files)
    for name in rng.sample(NAMES, 4):
        free = [other for other in NAMES if other not in files]
        roll = rng.random()
        if name not in files:
            files[name] = content(rng, rng.choices(LINES, k=rng.choice([0, 5, 40])))
        elif roll < 0.15:
            del files[name]
        elif roll < 0.3 and free:
            files[rng.choice(free)] = files.pop(name) if roll < 0.25 else files[name]
        else:
            lines = files[name].decode().split("\n")
            for _ in range(rng.randint(1, 3)):
                at = rng.randint(0, len(lines))
                lines[at : at + rng.randint(0, 2)] = rng.choices(LINES, k=rng.randint(0, 2))
            files[rng.choice(free) if free and roll > 0.85 else name] = content(rng, lines)
    return files


def assert_turns(text, old, new):
    patch = parse_diff(text, "x.diff")
    application = apply_patch(patch, {path: old.get(path) for path in patch.paths})
    assert application.problems == []
    result = old | {change.path: change.after for change in application.changes}
    assert {path: data for path, data in result.items() if data is not None} == new
    assert apply_patch(patch, {path: new.get(path) for path in patch.paths}).status == "already_applied"


@pytest.mark.parametrize("seed", range(6))
def test_generated_histories(tmp_path, seed):
    rng = random.Random(seed)
    repository = Repository(tmp_path)
    old = evolve(rng, evolve(rng, {}))
    repository.commit(old)
    for _ in range(3):
        repository.commit(evolve(rng, repository.files))
    for command in [
        "diff HEAD~3",
        "diff HEAD~3 --no-renames -U0",
        "diff HEAD~3 -C -C -U1 --color=always",
        "diff HEAD~3 --no-prefix --stat -p",
        "format-patch HEAD~3 --stdout",
        "log -3 -p --reverse",
    ]:
        assert_turns(repository.git(*command.split()), old, repository.files)


def test_a_recursive_diff(tmp_path):
    old = {"vllm/a.py": b"a = 1", "vllm/gone.py": b"b = 1\n"}
    new = {"vllm/a.py": b"a = 1\nb = 2\n", "vllm/new file.py": b"c = 1\n"}
    write(tmp_path / "old", old)
    write(tmp_path / "new", new)
    made = subprocess.run([tool("diff"), "-ruN", "old", "new"], cwd=tmp_path, capture_output=True, text=True)
    assert_turns(made.stdout, old, new)


def test_a_mode_and_a_picture_in_the_docs_are_skipped_and_a_link_is_refused(tmp_path):
    repository = Repository(tmp_path)
    repository.commit({"vllm/a.py": b"a = 1\n", "vllm/b.py": b"b = 1\n"})
    write(tmp_path, {"docs/a.png": b"\0\1", "vllm/b.py": b"b = 2\n"})
    (tmp_path / "vllm/a.py").chmod(0o755)
    repository.git("add", "-A")
    for flags in ([], ["--binary"]):
        patch = parse_diff(repository.git("diff", "HEAD", *flags), "x")
        assert (patch.paths, len(patch.skipped)) == (["vllm/b.py"], 2)
    (tmp_path / "vllm/link.py").symlink_to("a.py")
    repository.git("add", "-A")
    with pytest.raises(BadInput, match="link"):
        parse_diff(repository.git("diff", "HEAD"), "x")


def test_a_file_that_moves_out_of_the_package_is_deleted(tmp_path):
    repository = Repository(tmp_path)
    repository.commit(old := {"vllm/a.py": b"a = 1\n"})
    repository.commit({"examples/a.py": b"a = 1\n"})
    assert_turns(repository.git("diff", "HEAD~"), old, {})
