"""`import twinrun`: what it offers, what it loads, and what it says to a wrong call."""

import inspect
import subprocess
import sys
from pathlib import Path

import pytest

import twinrun
from twinrun.runtimes import jobs
from twinrun_service.settings import load_settings

ROOT = Path(__file__).parents[2]


def said_by(program):
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def loaded_by(statement, after="pass"):
    program = f"import sys; {after}; old = set(sys.modules); {statement}; print(*set(sys.modules) - old)"
    return {name for name in said_by(program) if name.partition(".")[0] not in sys.stdlib_module_names}


def test_the_import_loads_only_the_table_of_old_paths():
    assert loaded_by("import twinrun") == {"twinrun", "twinrun.moved"}


def test_the_fixture_costs_other_tests_no_third_package():
    loaded = loaded_by("import twinrun_service.python.pytest_plugin", after="import pytest")
    assert {name.partition(".")[0] for name in loaded} == {"twinrun", "twinrun_service"}


def test_diagnosing_loads_no_database_and_no_numerics():
    loaded = loaded_by("import twinrun; twinrun.diagnose(text='Killed')")
    assert "twinrun.diagnosis" in loaded
    assert not loaded & {"sqlalchemy", "numpy", "docker", "httpx2"}


def test_a_node_gets_no_front_door():
    assert jobs.errand("anything", {})["twinrun/__init__.py"] == b""


@pytest.mark.parametrize("name", twinrun.__all__)
def test_a_name_is_there_and_in_the_manual(name):
    assert callable(getattr(twinrun, name))
    assert name in dir(twinrun)
    assert f"`{name}`" in (ROOT / "docs" / "python.md").read_text()


def test_an_unknown_name_is_not():
    with pytest.raises(AttributeError, match="'twinrun' has no attribute 'rnu'"):
        twinrun.rnu  # noqa: B018


@pytest.mark.parametrize(
    "first", ["pass", "import twinrun.compare.rows", "from twinrun.compare import compare"]
)
def test_compare_is_a_function_and_a_package_in_any_order(first):
    program = f"""{first}
import twinrun
print(twinrun.compare.Comparison is twinrun.Comparison, twinrun.compare.compare.__module__)
try:
    twinrun.compare("a", "b", tolerance=0)
except twinrun.BadInput:
    print("called")"""
    assert said_by(program) == ["True", "twinrun.compare.comparison", "called"]


def test_compare_shows_its_keywords():
    assert "margin" in inspect.signature(twinrun.compare).parameters


@pytest.mark.slow
def test_a_type_checker_sees_every_name(tmp_path):
    lines = ["import twinrun, twinrun.compare.rows", *(f"reveal_type(twinrun.{n})" for n in twinrun.__all__)]
    (program := tmp_path / "program.py").write_text("\n".join([*lines, "twinrun.rnu"]))
    done = subprocess.run([sys.executable, "-m", "mypy", program], cwd=ROOT, capture_output=True, text=True)
    assert done.stdout.count('Revealed type is "def (') == len(twinrun.__all__), done.stdout
    assert 'has no attribute "rnu"' in done.stdout


def test_an_argument_outranks_a_variable_and_a_variable_the_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TWINRUN_HOME", "/variable")
    Path("twinrun.toml").write_text('home = "/file"')
    assert (twinrun.Settings(home="/argument").home, load_settings().home) == (
        Path("/argument"),
        Path("/variable"),
    )


@pytest.mark.parametrize(
    ("call", "said"),
    [
        (lambda: twinrun.run(imgae="i"), "twinrun.run: imgae: unknown key"),
        (lambda: twinrun.run(image="i", model="m", limit=0), "limit"),
        (lambda: twinrun.run(image="i", model="m", patch="my.diff"), "Name a file with pathlib.Path"),
        (lambda: twinrun.run(image="i", model="a/b", patch=Path("gone.diff")), "gone.diff"),
        (lambda: twinrun.compare("gone", "too"), "gone"),
        (lambda: twinrun.compare("a", "b", margin=2), "margin"),
        (lambda: twinrun.inspect(Path("models/gone")), "folder models/gone does not exist"),
        (lambda: twinrun.inspect(".", tensor_parallel_size=0), "1 or more"),
        (lambda: twinrun.diagnose("gone.log"), "Cannot read gone.log"),
        (lambda: twinrun.diagnose("Traceback:\n  ..."), "the log itself as `text`"),
        (lambda: twinrun.diagnose(), "either the path"),
        (lambda: twinrun.diagnose(text=" "), "The log is empty"),
        (lambda: twinrun.Client("localhost:8642"), "http://HOST:PORT"),
        (lambda: twinrun.Client("http://127.0.0.1", token="two words"), "header cannot carry"),
    ],
)
def test_a_wrong_call_is_explained(call, said, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TWINRUN_HOME", str(tmp_path))
    with pytest.raises(twinrun.BadInput, match=said):
        call()
