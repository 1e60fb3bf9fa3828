"""The suite `dissector`, which brings code into the arms and finds what a test has scripted."""

from dataclasses import dataclass, field

from twinrun.records.numerics import Numerics, not_checked
from twinrun.records.samples import Sample
from twinrun.suites import SuitePlugin, SuiteSpec
from twinrun.suites.client import RequestFailed
from twinrun.suites.inside import Dissection

PROMPT = "The dissector asks."


@dataclass
class Script:
    found: Dissection = field(
        default_factory=lambda: Dissection(Numerics(finding="rounding", reason="Alike."))
    )
    stocks: Dissection | None = None
    """What it finds while only stock has been asked."""
    code: str = ""
    recordings: set = field(default_factory=set)
    """The shelves on which stock has left one."""
    asked: list = field(default_factory=list)
    """For each pass, the arm's role, whether it was bare, and what its code had reported."""


SCRIPT = Script()


def install(folder):
    (info := folder / "dissector-1.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Name: dissector\nVersion: 1\n")
    (info / "entry_points.txt").write_text(f"[twinrun.suites]\ndissector = {__name__}:PLUGIN\n")
    return folder


class Dissector:
    name, metrics, questions, spare_questions = "dissector", (), ("modules",), ()

    def __init__(self, spec, context):
        self.spec, self.protocol, self.inside = spec, {}, {"brought.py": SCRIPT.code.encode()}

    def ask(self, client, questions):
        arm, sample = client.arm, Sample(suite=self.name, question="modules")
        SCRIPT.asked.append((arm.role, arm.bare, [event["said"] for event in arm.events()]))
        if arm.role == "before":
            SCRIPT.recordings.add(arm.shelf)
        try:
            client.post("/v1/completions", {"prompt": PROMPT}, bytes)
        except RequestFailed as error:
            yield sample.model_copy(update={"error": str(error)})
        else:
            detail = {"of": [arm.role, arm.shelf], "recorded": arm.shelf in SCRIPT.recordings}
            yield sample.model_copy(update={"detail": detail})

    def failure(self, samples, baseline=()):
        return None

    def describe(self, before, after):
        return {}

    def dissect(self, before, after):
        if before and not after and SCRIPT.stocks:
            return SCRIPT.stocks
        if not (before and after and after[0].detail):
            return Dissection(not_checked("an arm did not get that far"))
        return (
            SCRIPT.found if after[0].detail["recorded"] else Dissection(not_checked("gone"), unrecorded=True)
        )

    def fits(self, stored, role, shelf):
        return stored[0].detail["of"] == [role, shelf]


class Options(SuiteSpec):
    pass


PLUGIN = SuitePlugin(summary="Scripted.", options=Options, build=Dissector, dissects=True)
