"""JUnit XML, for a CI system's page of tests. What does not pass is a failure or an error, never a skip."""

import re
from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from twinrun.files.text import printable
from twinrun.records.deltas import Delta
from twinrun.records.results import RunResult
from twinrun.records.verdicts import Verdict
from twinrun.reports import terminal

# XML has no way to write these two.
_NOT_CHARACTERS = re.compile("[\ufffe\uffff]")


def report(run: RunResult, artifacts: str) -> str:
    """A case for each target, and one for the run if it was cut short or has not ended."""
    group = f"twinrun.{run.fix or 'run'}"
    cases = [
        _case(group, t.name, t.verdict, t.reason, terminal.plain(terminal.target(t, artifacts)))
        for t in run.targets
    ]
    if run.problem or run.verdict is None or not cases:
        reason = run.problem.message if run.problem else f"The run is {run.status}."
        cases.append(_case(group, "the whole run", Verdict.ERROR, reason, reason))
    facts = {"run": run.id, "verdict": run.verdict or run.status, "command": run.command}
    times = {"timestamp": run.created_at.isoformat(timespec="seconds")}
    if run.finished_at:
        times["time"] = f"{(run.finished_at - run.created_at).total_seconds():.3f}"
    return _document(run.title, cases, facts, times)


def comparison(verdict: Verdict, deltas: Sequence[Delta], notes: Sequence[str]) -> str:
    details = terminal.plain(terminal.comparison(verdict, deltas, notes))
    case = _case("twinrun.compare", "compare", verdict, "", details)
    return _document("twinrun compare", [case], {"verdict": verdict}, {})


def _case(group: str, name: str, verdict: Verdict, reason: str, details: str) -> Element:
    case = Element("testcase", classname=group, name=name)
    if verdict.exit_code == 0:
        SubElement(case, "system-out").text = details
    else:
        kind = "failure" if verdict.exit_code == 1 else "error"
        message = f"{verdict}: {reason}".removesuffix(": ")
        SubElement(case, kind, type=verdict.value, message=message).text = details
    return case


def _document(name: str, cases: Sequence[Element], facts: dict[str, str], times: dict[str, str]) -> str:
    counts = {f"{kind}s": str(sum(case[0].tag == kind for case in cases)) for kind in ("failure", "error")}
    root = Element("testsuites")
    suite = SubElement(root, "testsuite", {"name": name, "tests": str(len(cases)), **counts, **times})
    SubElement(suite, "properties").extend(
        [Element("property", name=key, value=value) for key, value in facts.items()]
    )
    suite.extend(cases)
    indent(root)
    text = _NOT_CHARACTERS.sub("\ufffd", printable(tostring(root, encoding="unicode")))
    return f'<?xml version="1.0" encoding="utf-8"?>\n{text}'
