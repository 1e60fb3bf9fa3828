"""Carry out one request and store what it finds. Every way of starting a run comes through here."""

import secrets
from contextlib import closing
from datetime import UTC, datetime
from importlib.metadata import version

from pydantic import SecretStr

from twinrun.results import RunResult
from twinrun.runs.plan import make_plan
from twinrun.runs.preparation import prepare
from twinrun.runs.request import Request
from twinrun.runs.runner import Runner, open_runtime
from twinrun.runs.workplace import Progress, Workplace
from twinrun.statistics import Rule
from twinrun.verdicts import Verdict, overall
from twinrun_service.settings import Settings
from twinrun_service.store import RunArchive, Store, open_database

# The settings that can change a verdict, and so belong in the command that repeats a run.
_REPEATED = {"runtime", "margin", "alpha", "max_passes", "max_added_questions"}


def execute(request: Request, settings: Settings, progress: Progress) -> RunResult:
    """Bad input raises and stores nothing. An interrupted run is stored as cancelled."""
    created_at, workplace = datetime.now(UTC), workplace_for(settings, secrets.token_hex(6))
    plan = make_plan(request, workplace)
    with open_database(settings) as engine, closing(open_runtime(plan, workplace, progress)) as runtime:
        targets = prepare(plan, runtime, workplace, progress.say)
        run = RunResult(
            id=workplace.run_id,
            title=plan.title,
            created_at=created_at,
            command=request.command(**settings.model_dump(include=_REPEATED, exclude_defaults=True)),
            runtime=runtime.name,
            null=plan.null,
            margin=settings.margin,
            alpha=settings.alpha,
            patch=plan.patch_record,
            twinrun_version=version("twinrun"),
        )
        store = Store(engine)
        runner = Runner(plan, targets, runtime, workplace, progress, RunArchive(engine, run.id))
        store.begin(run)
        outcome: dict[str, object] = {"status": "finished", "verdict": Verdict.ERROR}
        try:
            verdicts = []
            for target in runner.results():
                store.add_target(run.id, target)
                verdicts.append(target.verdict)
                if len(targets) > 1:
                    progress.say(f"{target.name}: {target.verdict}")
            outcome["verdict"] = overall(verdicts)
        except KeyboardInterrupt:
            outcome = {"status": "cancelled"}
            progress.say(f"Run {run.id} is cancelled")
            raise
        finally:
            store.end(run.model_copy(update=outcome | {"finished_at": datetime.now(UTC)}))
        return store.run(run.id)


def workplace_for(settings: Settings, run_id: str) -> Workplace:
    return Workplace(
        run_id=run_id,
        artifacts=settings.artifacts_of(run_id),
        cache=settings.cache,
        rule=Rule(
            margin=settings.margin,
            alpha=settings.alpha,
            max_passes=settings.max_passes,
            max_added=settings.max_added_questions,
        ),
        runtime=settings.runtime,
        start_timeout=settings.start_timeout,
        request_timeout=settings.request_timeout,
        gsm8k_dir=settings.gsm8k_dir,
        github_url=settings.github_url,
        commit_image=settings.commit_image,
        github_token=_revealed(settings.github_token),
        endpoint_api_key=_revealed(settings.endpoint_api_key),
    )


def _revealed(secret: SecretStr | None) -> str | None:
    return secret.get_secret_value() if secret else None
