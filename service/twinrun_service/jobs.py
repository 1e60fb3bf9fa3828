"""Carry out one request and store what it finds. Every way of starting a run comes through here."""

import logging
import secrets
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from importlib.metadata import version

from pydantic import SecretStr
from sqlalchemy.exc import SQLAlchemyError

from twinrun import redaction
from twinrun.errors import BadInput, TwinrunError
from twinrun.records.results import Problem, Role, RunResult
from twinrun.runs.events import Events, Listener, RunEnded, TargetEnded
from twinrun.runs.plan import Plan, make_plan, pinned
from twinrun.runs.preparation import Prepared, Unprepared
from twinrun.runs.request import Request
from twinrun.runs.runner import Runner, not_run
from twinrun.runs.stopwatch import Stopwatch
from twinrun.runs.workplace import Progress, Workplace
from twinrun.runtimes import registry
from twinrun.statistics import Rule
from twinrun_service.catalog import located
from twinrun_service.errors import Superseded
from twinrun_service.execution.heartbeat import Heartbeat
from twinrun_service.execution.placement import Placement
from twinrun_service.execution.reporting import Reporter
from twinrun_service.orders import Order, RuleOptions
from twinrun_service.settings import Settings
from twinrun_service.store import Store, open_database
from twinrun_service.store.archive import RunArchive
from twinrun_service.store.baselines import StoredBaselines
from twinrun_service.store.claims import OPEN, Claim, cancel
from twinrun_service.tokens import local_user, secrets_of

# The settings that can change a verdict, and so belong in the command that repeats a run.
_REPEATED = {"runtime", *RuleOptions.model_fields}

logger = logging.getLogger(__name__)


def execute(request: Request, settings: Settings, progress: Progress) -> RunResult:
    """In this process. Bad input raises and stores nothing. An interrupted run is stored as cancelled."""
    return execute_order(Order(request=request), settings, progress)


def execute_order(
    order: Order, settings: Settings, progress: Progress, listeners: Sequence[Listener] = ()
) -> RunResult:
    with redaction.knowing(_secrets_of(order.request, settings)):
        return _execute(order, settings, Reporter(progress, listeners=listeners))


def _execute(order: Order, settings: Settings, reporter: Reporter) -> RunResult:
    request, settings = order.request, settings.with_options(**order.rule.model_dump())
    workplace = workplace_for(settings, new_id(), reporter.heed)
    request = request if request.pull else pinned(request, workplace)
    plan = make_plan(request, workplace)
    run = describe(workplace.run_id, request, plan, settings).model_copy(update={"asked_by": local_user()})
    with (
        redaction.knowing(_secrets_of_arms(plan)),
        open_database(settings) as engine,
        Heartbeat(engine, settings.lease_seconds, takes_runs=False) as heartbeat,
    ):
        claim = Claim(engine, run.id, heartbeat.id)
        with closing(Placement(plan, claim, heartbeat, settings, workplace, reporter)) as placement:
            targets = [placement.prepare(target) for target in plan.targets]
            try:
                claim.begin(run)
                reporter.claim = claim
                with suppress(Superseded), _ending(claim, workplace.stopwatch, reporter):
                    _run_targets(
                        claim, placement, _runner(claim, order, settings, plan, targets, workplace, reporter)
                    )
            except KeyboardInterrupt:
                cancel(engine, run.id)
                reporter.say(f"Run {run.id} is cancelled")
                _tell_of_the_end(claim, reporter)
                raise
        return Store(engine).run(run.id)


def carry_out(claim: Claim, presence: Heartbeat, settings: Settings, reporter: Reporter) -> None:
    """A queued run, from wherever it was left. It stays open only if this claim or the database is lost."""
    reporter.claim = claim
    stopwatch = Stopwatch(queued_since=Store(claim.engine).run(claim.run_id).created_at)
    # Held past the handlers, whose messages may quote a secret.
    knowledge = ExitStack()
    try:
        with _ending(claim, stopwatch, reporter):
            order = Order.model_validate(claim.job("order"))
            knowledge.enter_context(redaction.knowing(_secrets_of(order.request, settings)))
            settings = settings.with_options(**order.rule.model_dump())
            workplace = workplace_for(settings, claim.run_id, reporter.heed)
            workplace = replace(workplace, stopwatch=stopwatch, roots=settings.allowed_roots)
            plan = make_plan(located(order.request, settings), workplace)
            knowledge.enter_context(redaction.knowing(_secrets_of_arms(plan)))
            claim.describe(describe(claim.run_id, order.request, plan, settings))
            with closing(Placement(plan, claim, presence, settings, workplace, reporter)) as placement:
                targets = [placement.prepare(target) for target in plan.targets]
                _run_targets(
                    claim, placement, _runner(claim, order, settings, plan, targets, workplace, reporter)
                )
    except SQLAlchemyError:
        raise
    except TwinrunError as error:
        logger.warning("run %s: %s", claim.run_id, redaction.hidden(str(error)))
    except Exception:
        logger.error("run %s failed\n%s", claim.run_id, redaction.hidden(traceback.format_exc()))
    finally:
        knowledge.close()


def new_id() -> str:
    return secrets.token_hex(6)


def describe(run_id: str, request: Request, plan: Plan, settings: Settings) -> RunResult:
    repeated = settings.model_dump(include=_REPEATED, exclude_defaults=True)
    # A margin that was given closes the short way, even the usual one.
    repeated |= settings.model_dump(include={"margin"}, exclude_unset=True)
    run = RunResult(
        id=run_id,
        title=plan.title,
        fix=plan.folder.name if plan.folder else None,
        created_at=datetime.now(UTC),
        command=request.command(**repeated),
        runtime=registry.FOR_URLS if plan.uses_endpoints else settings.runtime,
        null=plan.null,
        margin=settings.margin,
        alpha=settings.alpha,
        **request.acceptance(),
        patch=plan.patch_record,
        before_patch=plan.before_record,
        twinrun_version=version("twinrun"),
    )
    # These two repeat the run, so they keep what only looks like a secret, such as a test's made-up key.
    exact = {"command": run.command, "patch": run.patch}
    return redaction.hidden_in(run).model_copy(update=redaction.hidden_in_answers(exact))


def workplace_for(settings: Settings, run_id: str, heed: Callable[[], None] = lambda: None) -> Workplace:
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
        github_token=settings.github_credentials,
        endpoint_api_key=_revealed(settings.endpoint_api_key),
        build_command=settings.build_command,
        whisper=settings.whisper,
        heed=heed,
        pass_env=settings.pass_env,
        starts_early=settings.side_by_side,
        short_way=settings.short_way and "margin" not in settings.model_fields_set,
    )


def _runner(
    claim: Claim,
    order: Order,
    settings: Settings,
    plan: Plan,
    targets: Sequence[Prepared | Unprepared],
    workplace: Workplace,
    progress: Progress,
) -> Runner:
    rule = workplace.rule.model_copy(update={"min_passes": order.min_passes, **order.request.acceptance()})
    short_way = (workplace.short_way or order.short_way) and not rule.accepts_a_loss
    workplace = replace(workplace, rule=rule, short_way=short_way)
    return Runner(plan, targets, workplace, progress, RunArchive(claim), _baselines(claim, order, settings))


def _baselines(claim: Claim, order: Order, settings: Settings) -> StoredBaselines:
    """A bisection always reuses what it asked itself, and for either arm. So do candidates, for stock."""
    since: dict[Role, datetime] = {}
    if settings.reuse_days and not order.request.fresh:
        since["before"] = datetime.now(UTC) - timedelta(days=settings.reuse_days)
    if began := order.bisecting_since:
        since["before"] = since["after"] = min(since.get("before", began), began)
    elif order.request.candidates:
        began = Store(claim.engine).run(claim.run_id).created_at
        since.setdefault("before", began)
    return StoredBaselines(claim.engine, settings.artifacts_of, since, began)


def _run_targets(claim: Claim, placement: Placement, runner: Runner) -> None:
    finished = claim.finished_targets()
    for target in runner.targets:
        if target.plan.target.name in finished:
            continue
        result = placement.run(runner, target.plan) if isinstance(target, Prepared) else not_run(target)
        claim.add_target(result := redaction.hidden_in(result))
        Events.of(runner.progress).emit(TargetEnded(result))
        if len(runner.targets) > 1:
            runner.progress.say(f"{result.name}: {result.verdict}")


@contextmanager
def _ending(claim: Claim, stopwatch: Stopwatch, events: Events) -> Iterator[None]:
    try:
        yield
    except SQLAlchemyError:
        raise
    except Superseded:
        _tell_of_the_end(claim, events)
        raise
    except Exception as error:
        explained = isinstance(error, TwinrunError | OSError)
        message = str(error) if explained else f"twinrun itself failed with {type(error).__name__}."
        problem = Problem(message=redaction.hidden(message), bad_input=isinstance(error, BadInput))
        claim.end(problem, stopwatch.reading())
        _tell_of_the_end(claim, events)
        raise
    claim.end(time=stopwatch.reading())
    _tell_of_the_end(claim, events)


def _tell_of_the_end(claim: Claim, events: Events) -> None:
    """A run that has only passed to another worker has not ended."""
    if (run := Store(claim.engine).run(claim.run_id)).status not in OPEN:
        events.emit(RunEnded(run))


def _secrets_of(request: Request, settings: Settings) -> set[str]:
    nodes = [*settings.providers(), *settings.providers(registry.FOR_URLS)]
    theirs = [(f"{at}_{key}_secret", v) for at, node in enumerate(nodes) for key, v in node.settings]
    tables = [(key, table) for key, table in theirs if isinstance(table, dict)]
    theirs += [(f"{at}_{key}", v) for key, table in tables for at, v in enumerate(table.values())]
    ours = {name: v.get_secret_value() for name, v in theirs if isinstance(v, SecretStr)}
    found = secrets_of(settings) | redaction.secrets_in(ours, [node.url or "" for node in nodes])
    for part in (request, request.before, request.after):
        found |= redaction.secrets_in(part.env, [part.image or "", part.model or "", *part.args])
    return found


def _secrets_of_arms(plan: Plan) -> set[str]:
    """A fix's targets bring variables and arguments of their own."""
    arms = [arm for target in plan.targets for arm in target.arms.values()]
    return {s for arm in arms for s in redaction.secrets_in(arm.env, [arm.image, arm.model or "", *arm.args])}


def _revealed(secret: SecretStr | None) -> str | None:
    return secret.get_secret_value() if secret else None
