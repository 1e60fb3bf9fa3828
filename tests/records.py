"""A finished run with every part filled in, for the tests of the store and the reports."""

from datetime import UTC, datetime

from twinrun.records.deltas import Delta
from twinrun.records.results import RunResult
from twinrun.runs.journal import Account, Entry, Step
from twinrun_service.store import Store
from twinrun_service.store.archive import RunArchive
from twinrun_service.store.claims import Claim

DELTA = Delta(
    **dict(
        suite="gsm8k", metric="exact_match,strict-match", primary=True, before=0.89, after=0.87, delta=-0.02
    ),
    **dict(low=-0.031, high=-0.009, p_value=0.0004, n=1319, worse=40, better=14, verdict="regressed"),
)


def a_run(run_id="0123456789ab", text="plain", **changes):
    """`text` stands wherever a user, a log or a model has a say."""
    diagnosis = {"cause": "code", "line": text, "hint": text}
    file = dict(path=text, sha256_before="a" * 64, sha256_after="b" * 64, sha256="b" * 64, imported=True)
    arm = {
        **dict(status="sound", image=text, image_digest="sha256:" + "c" * 64, model=text, args=[text]),
        **dict(env={"NAME": text}, kernels=[text], diagnosis=diagnosis),
        "patched_files": [file | {"functions": [{"name": text, "entered": True}]}],
        "attempts": [{"number": 1, "diagnosis": diagnosis, "log": "t/after-1.log"}],
    }
    suite = dict(name="gsm8k", fingerprint="f", lost=["1", "2"], gained=["3"], unstable=["2"], flip_rate=0.04)
    numerics = {
        **dict(finding="diverged", module=text, gain=-0.01, error=0.011, reason=f"{text} is 1.0% too small."),
        "modules": [dict(name=text, gain=-0.01, error=0.011, flagged=True)],
        "hunks": [dict(path=text, function=text, line=7, text=text)],
    }
    target = {
        "numerics": numerics,
        **dict(verdict="regressed", reason=text, evidence=text, notes=[text], suites=[suite]),
        "arms": {"before": arm, "after": arm},
        "deltas": [DELTA, DELTA.model_copy(update={"suite": text, "note": text})],
    }
    fields = {
        **dict(id=run_id, title=text, status="finished", verdict="regressed", command=text, runtime="docker"),
        **dict(created_at=datetime(2026, 1, 2, 3, 4, 5, tzinfo=UTC), margin=0.01, alpha=0.012),
        "patch": {"origin": text, "sha256": "d" * 64, "text": text},
        "twinrun_version": "0.1.0",
        "targets": [target | {"name": name} for name in ("z", "a")],
    }
    return RunResult.model_validate(fields | changes)


def answered(role, samples):
    return Entry(Step(role=role, attempt=1, account=Account()), samples)


def stored(database, run, **samples):
    """Samples are given by role, and go to the first target."""
    claim = Claim(database, run.id, "a worker")
    claim.begin(run.model_copy(update={"status": "running", "verdict": None}))
    for role, own in samples.items():
        RunArchive(claim).keep(run.targets[0].name, "a setting", answered(role, own))
    for target in run.targets:
        claim.add_target(target)
    claim.end()
    return Store(database)
