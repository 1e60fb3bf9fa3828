"""What follows from a suite's declaration: its options everywhere, its place among the defaults, its key."""

import re
import shlex
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from twinrun import plugins
from twinrun.errors import BadInput
from twinrun.files.artifacts import keep_file
from twinrun.fixes.folders import FixFile
from twinrun.records import specs
from twinrun.records.documents import parse_document
from twinrun.records.specs import GROUP, SuiteSpec, default_suites, listed_as
from twinrun.records.targets import Target
from twinrun.runs.answers import Pass
from twinrun.runs.baselines import suite_key
from twinrun.runs.plan import make_plan
from twinrun.runs.questioning import Questioning
from twinrun.runs.request import Request, read_options
from twinrun.statistics import Ask, Rule
from twinrun.suites import Client, Sample, build_suites
from twinrun.suites.offers import offer, offers
from twinrun_service.admission import admit
from twinrun_service.errors import Forbidden
from twinrun_service.jobs import workplace_for
from twinrun_service.queue import without_secrets
from twinrun_service.settings import Settings

ROOT = Path(__file__).parents[2]
SOURCE = """
from pathlib import Path
from twinrun.suites import Location, Metric, ScoredSpec, SuitePlugin

class Options(ScoredSpec):
    change_no_answer = frozenset({"colour"})
    colour: str = "red"
    tolerance: int = 1
    api_key: str = ""
    texts: list[Location] = []
    table: Path | None = None

class Mine:
    name, questions, spare_questions, protocol = "mine", ["a", "b"], [], {}
    metrics = [Metric(name="right", primary=True)]
    ask = failure = describe = None

    def __init__(self, spec, context):
        self.spec = spec

PLUGIN = SuitePlugin(summary="Mine.", options=Options, build=Mine)
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    def forget():
        sys.modules.pop("my_suite", None)
        specs._load.cache_clear()

    def install(source=SOURCE, version="1.0"):
        folder = tmp_path / f"site-{len(sys.path)}"
        (info := folder / f"my_suite-{version}.dist-info").mkdir(parents=True)
        (info / "METADATA").write_text(f"Name: my-suite\nVersion: {version}\n")
        (info / "entry_points.txt").write_text(f"[{GROUP}]\nmine = my_suite:PLUGIN\n")
        (folder / "my_suite.py").write_text(source)
        monkeypatch.syspath_prepend(folder)
        forget()

    yield install
    forget()


@pytest.fixture
def planned(tmp_path):
    def plan(written=None, *assignments, **fields):
        (tmp_path / "a.diff").write_text("--- a/vllm/a.py\n+++ b/vllm/a.py\n@@ -1 +1 @@\n-a\n+b\n")
        (tmp_path / "probe.py").touch()
        listed = f", suites: {written}" if written else ""
        (tmp_path / "fix.yaml").write_text(
            f"{{image: i, patch: a.diff, targets: [{{name: t, model: o/m{listed}}}]}}"
        )
        request = Request(fix=str(tmp_path), options=read_options(assignments), **fields)
        return make_plan(request, workplace_for(Settings(), "tests")).targets[0]

    return plan


def built(**options):
    return build_suites([SuiteSpec(name="mine", **options)], SimpleNamespace(), print)[0]


def test_a_spec_has_its_suites_own_options_and_survives_being_written_out(install):
    install()
    target = Target(
        name="t", suites=["loads", {"name": "mine", "tolerance": "3"}, SuiteSpec(name="arc", shots=2)]
    )
    assert (target.suites[1].tolerance, target.suites[2].shots) == (3, 2)
    assert Target.model_validate_json(target.model_dump_json()) == target
    assert target.model_dump()["suites"][0] == {"name": "loads", "chat": False}


def test_a_key_of_another_suite_may_be_spelled_out_only_while_it_says_nothing():
    fix = "{image: i, patch: a, targets: [{name: t, suites: [{name: loads, %s}]}]}"
    [spec] = parse_document(fix % "stream: no, concurrency: 32, floor: null", FixFile, "f").targets[0].suites
    assert (spec, spec.stream, spec.floor) == (SuiteSpec(name="loads"), False, None)
    with pytest.raises(BadInput, match=r"suites\[0\]: `concurrency` means nothing to the suite `loads`$"):
        parse_document(fix % "concurrency: 33", FixFile, "f")
    with pytest.raises(BadInput, match=r"`chatt` means nothing .* did you mean `chat`"):
        parse_document(fix % "chatt: true", FixFile, "f")


def test_an_option_comes_from_the_target_then_the_short_form_then_set(planned):
    written = "[{name: gsm8k, limit: 1, shots: 1, max_tokens: 1}, {name: arc.yaml, limit: 1}, logprobs]"
    plan = planned(written, "arc.yaml.limit=4", "tasks.limit=3", protocol={"limit": 2, "shots": 2})
    gsm8k, arc, logprobs = plan.target.suites
    assert (gsm8k.max_tokens, gsm8k.shots, logprobs.limit, gsm8k.limit, arc.limit) == (1, 2, 2, 3, 4)


def test_another_task_is_asked_in_the_manner_of_the_targets_own(planned):
    plan = planned("[{name: gsm8k, chat: true, floor: 0.5}]", suites=["arc", "loads"])
    assert plan.target.suites == [SuiteSpec(name="arc", chat=True), SuiteSpec(name="loads")]


@pytest.mark.parametrize(
    ("assignment", "said"),
    [
        ("limit=3", "is given as SUITE.KEY=VALUE"),
        ("gsm8k.limit", "is given as SUITE.KEY=VALUE"),
        ("gsm8k.limit=[", "starts like JSON"),
        ("gsm8k.limit=0", r"suites\[0\]\.limit: Input should be greater"),
        ("gsm8k.limt=1", "did you mean `limit`"),
        ("gsm8k.name=/a/task.yaml", "`name` is not an option"),
        ("speech.voice=a", "`speech` is not among this run's suites .*: gsm8k, logprobs"),
    ],
)
def test_a_bad_assignment_is_explained(planned, assignment, said):
    with pytest.raises(BadInput, match=said):
        planned("[gsm8k, logprobs]", assignment)


def test_a_request_cannot_choose_the_script_that_an_arm_runs(planned):
    whole = ["probe.script=/any/file", 'probe.releases={"vllm": "1"}', 'probe.limits={"a": {"max": 1}}']
    with pytest.raises(BadInput, match="a probe needs `script`"):
        planned("[loads]", *whole, suites=["probe"])
    with pytest.raises(BadInput, match="whose options can be set: none"):
        planned("[{name: probe, script: probe.py, releases: {vllm: 1}, limits: {a: {max: 1}}}]", whole[0])


def test_the_command_repeats_the_options():
    options = {"a.yaml": {"words": "two = words", "list": [1, "b"], "bracket": "[x]", "none": None, "no": ""}}
    words = shlex.split(Request(options=options).command())
    assert (set(words[2::2]), read_options(words[3::2])) == ({"--set"}, options)


def test_a_secret_among_the_options_is_neither_shown_nor_queued():
    request = Request(options={"mine": {"api_key": "s3cr3t-0f-m1ne", "max_tokens": "1234567"}})
    assert "s3cr3t" not in request.command()
    assert "max_tokens=1234567" in request.command()
    with pytest.raises(BadInput, match="api_key seems to hold a secret"):
        without_secrets(request)


def test_a_location_is_found_from_the_fixs_folder(install, planned, tmp_path):
    install()
    [spec] = planned("[{name: mine, texts: [./a, org/set], table: b.csv, colour: .c}]").target.suites
    assert (spec.texts, spec.table, spec.colour) == ([f"{tmp_path}/a", "org/set"], tmp_path / "b.csv", ".c")


@pytest.mark.parametrize(
    "assignment", ["speech.data=%s", "transcription.data=%s", 'mine.texts=["o/n", "%s"]', "mine.table=%s"]
)
def test_a_service_admits_a_location_only_under_its_roots(install, tmp_path, assignment):
    install()
    settings = Settings(allowed_roots=[tmp_path / "open"])
    admit(Request(options=read_options([assignment % (tmp_path / "open" / "a")])), settings)
    with pytest.raises(Forbidden, match="allowed_roots"):
        admit(Request(options=read_options([assignment % (tmp_path / "closed")])), settings)


def test_a_plugin_can_join_the_default_suites_and_a_written_list_stays(install, planned):
    usual = default_suites()
    assert [name for name in usual if name in ("gsm8k", "logprobs")] == ["gsm8k", "logprobs"]
    install(SOURCE.replace("build=Mine", "build=Mine, default=('mine',), order=0"))
    plans = planned(), planned("[logprobs]"), planned(suites=["loads"])
    assert [([spec.name for spec in plan.target.suites], plan.default_suites) for plan in plans] == [
        (["mine", *usual], True),
        (["logprobs"], False),
        (["loads"], False),
    ]


def test_a_broken_plugin_troubles_only_a_run_that_names_it(install, planned):
    install("import no_such_module")
    assert planned().target.suites
    assert "no_such_module" in offer("mine").problem
    with pytest.raises(BadInput, match=r"`mine` of my-suite 1\.0 cannot be loaded"):
        planned(suites=["mine"])


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("ask = failure", "failure", "has no `ask`"),
        ('"mine", [', '"gsm8k", [', "calls itself `gsm8k`"),
        ('["a", "b"]', "[]", "has no questions"),
        ('["a", "b"]', '["a", "a"]', "two questions named `a`"),
        ("primary=True", "", "has no primary metric"),
        ("self.spec = spec", "1 / 0", r"my-suite 1\.0 cannot be prepared: ZeroDivisionError"),
        ("options=Options", "options=dict", "must be a subclass of SuiteSpec"),
        ("build=Mine", "build=lambda *_: []", "has nothing to ask"),
    ],
)
def test_a_suite_that_breaks_the_protocol_is_refused_before_any_start(install, old, new, said):
    install(SOURCE.replace(old, new))
    with pytest.raises(BadInput, match=said):
        build_suites([SuiteSpec(name="mine")], SimpleNamespace(), print)


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"scores": {"right": 85}}, "not between 0 and 1"),
        ({"scores": {"right": float("nan")}}, "not finite"),
        ({"scores": {"right": 0}, "error": "HTTP 500"}, "both an error and scores"),
        ({"suite": "other"}, "a sample of `other`"),
    ],
)
def test_a_sample_that_would_mislead_the_statistics_keeps_the_patch_from_passing(install, fields, said):
    install()
    suite = built()
    suite.ask = lambda _, asked: (Sample(suite="mine", question=q).model_copy(update=fields) for q in asked)
    questioning = Questioning(suite, Rule(), turns=True)
    with Client("http://127.0.0.1", api_key=None, model="never asked", timeout=1) as client:
        questioning.run(Pass("before", 1, Ask(1)), client, against_before=False, count=print)
    assert said in questioning.doubt()


def test_the_key_for_reuse_holds_an_outside_suites_package_and_options(install):
    install()
    usual = suite_key(built())
    assert suite_key(built(colour="blue", informational=True)) == usual
    assert suite_key(built(tolerance=2)) != usual
    install()
    assert suite_key(built()) == usual
    install(version="1.1")
    assert suite_key(built()) != usual
    install(SOURCE + "# changed")
    assert suite_key(built()) != usual


def test_a_part_is_asked_for_by_its_plugins_name():
    assert list(map(listed_as, ["logprobs-long", "logprobs", "word-problems"])) == [
        *["logprobs"] * 2,
        "word-problems",
    ]


def test_an_artifact_is_stored_once_and_only_inside_the_runs_folder(tmp_path):
    (source := tmp_path / "source").write_bytes(b"a")
    name = keep_file(tmp_path / "run", b"a", ".tar.gz")
    assert (keep_file(tmp_path / "run", source, ".tar.gz"), (tmp_path / "run" / name).read_bytes()) == (
        name,
        b"a",
    )
    with pytest.raises(BadInput, match="suffix looks like"):
        keep_file(tmp_path / "run", b"a", "/../../b")


@pytest.mark.parametrize("suite", [it for it in offers() if it.package == "twinrun"], ids=lambda it: it.name)
def test_the_manual_has_each_suites_options_as_they_are_declared(suite):
    rows = [
        f"| `{name}` | {default} | {meaning} |" for name, default, meaning in (o.cells for o in suite.options)
    ]
    table = "\n".join(
        [f"| Option of `{suite.name}` | Default | Meaning |", "| --- | --- | --- |", *rows, "\n"]
    )
    assert all(option.meaning for option in suite.options)
    manual = "\n".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    assert not rows or table in manual + "\n", f"The manual needs this table:\n{table}"


def test_no_code_outside_a_suites_folder_branches_on_its_name():
    names = "|".join(name for name in plugins.names(GROUP) if plugins.is_built_in(GROUP, name))
    branch = re.compile(rf"""(==|!=|\bin \(|startswith\() ?["']({names})\b""")
    files = [
        *(ROOT / "harness").rglob("*.py"),
        *(ROOT / "service").rglob("*.py"),
        *ROOT.glob("service/**/*.html"),
    ]
    outside = [file for file in files if file.parents[1].name != "suites"]
    assert [str(file) for file in outside if branch.search(file.read_text())] == []
