"""Files that server arguments name."""

import pytest

from tests.standin.installs import HARMLESS
from twinrun.errors import BadInput


def logs(folder):
    return "".join(log.read_text() for log in folder.glob("home/artifacts/**/*.log"))


@pytest.mark.slow
@pytest.mark.docker
def test_a_container_gets_the_file_as_it_is_now_and_a_note_has_its_hash(bench, standin_image, monkeypatch):
    bench.set(runtime="docker")
    monkeypatch.chdir(bench.folder)
    notes = set()
    for text in ("the first", "the second"):
        (bench.folder / "mine.jinja").write_text(text)
        target = bench.target(
            HARMLESS, image=standin_image, args="--chat-template mine.jinja", suites=["gsm8k"]
        )
        assert (target.verdict, logs(bench.folder).count(f"template: {text}")) == ("no_harm", 2)
        notes |= {note for note in target.notes if note.startswith("mine.jinja was brought")}
    assert len(notes) == 2


@pytest.mark.slow
@pytest.mark.parametrize("args", ["--chat-template /absent/a.jinja", """-sc '{"model": "./absent"}'"""])
def test_what_will_not_be_there_is_refused_before_a_start(bench, args):
    with pytest.raises(BadInput, match=r"absent.*neither on this machine nor in"):
        bench.run(HARMLESS, args=args)
    assert logs(bench.folder) == ""


@pytest.mark.slow
def test_a_fix_names_a_file_in_its_own_folder(bench):
    served = f"model: {bench.model}, args: --chat-template own.jinja, inspect: no"
    fix = bench.fix(HARMLESS, f"{{name: t, {served}, suites: [gsm8k]}}")
    (bench.folder / "a-fix" / "own.jinja").write_text("of the fix")
    assert bench.target(fix=fix, args=[]).verdict == "no_harm"
    assert "template: of the fix" in logs(bench.folder)


@pytest.mark.slow
@pytest.mark.docker
def test_a_service_brings_only_what_lies_under_its_roots(docker_service):
    service = docker_service
    (root := service.folder / "root").mkdir()
    (root / "open.jinja").write_text("for all")
    (private := service.folder / "private.jinja").write_text("the worker's own")
    (root / "link.jinja").symlink_to(private)
    service.set(allowed_roots=[service.model, root])
    service.serve()
    files = (root / "open.jinja", private, root / "link.jinja")
    runs = [
        service.ended(service.submit(args=["--chat-template", str(file)], suites=["gsm8k"])) for file in files
    ]
    assert [run["verdict"] for run in runs] == ["no_harm", "error", "error"]
    assert all("`allowed_roots`" in run["problem"]["message"] for run in runs[1:])
    assert "the worker's own" not in logs(service.folder)
