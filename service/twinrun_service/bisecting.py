"""Carry out a bisection, step by step: in this process, or through the queue."""

from datetime import UTC, datetime

from sqlalchemy.exc import IntegrityError

from twinrun import redaction
from twinrun.errors import BadInput, TwinrunError
from twinrun.github.commits import commits_between
from twinrun.github.pull_requests import image_of
from twinrun.patches import Patch, parse_patch
from twinrun.records.bisections import Candidate, Step
from twinrun.records.specs import default_suites, installed, kind_of, listed_as, suite_keys
from twinrun.records.targets import Override
from twinrun.runs.bisection import Bisection, suite_of
from twinrun.runs.changes import own_patches, shared_change, stack_of_after
from twinrun.runs.plan import make_plan
from twinrun.runs.request import PatchFile, Protocol, Request
from twinrun.runs.workplace import Progress, Workplace
from twinrun_service.errors import Conflict, QueueFull
from twinrun_service.jobs import execute_order, new_id, workplace_for
from twinrun_service.orders import BisectOrder, Order
from twinrun_service.queue import BISECTIONS, Queue, without_secrets
from twinrun_service.settings import Settings
from twinrun_service.store import Store
from twinrun_service.store.bisections import Bisections, add_bisection
from twinrun_service.store.claims import OPEN, cancel

_MORE_QUESTIONS, _MORE_PASSES, _MOST_PASSES = 4, 2, 64


def bisect_here(order: BisectOrder, settings: Settings, progress: Progress) -> Bisection:
    """Its runs are stored, and it is not."""
    bisection = _begin(order, settings)
    while step := bisection.next_step():
        progress.say(f"Step {len(bisection.steps) + 1}: {step.image}")
        try:
            run = execute_order(_order_for(order, bisection, step, settings), settings, progress)
        except BadInput as error:
            if not bisection.steps:
                raise
            bisection = bisection.with_problem(step, str(error))
        else:
            if run.status == "cancelled":
                return _cancelled(bisection)
            bisection = bisection.with_run(step, run)
        progress.say(f"{step.image} is {bisection.steps[-1].outcome}")
    return bisection.concluded(datetime.now(UTC))


def submit(queue: Queue, order: BisectOrder, key: str | None = None) -> Bisection:
    """The same order under the same key is the same bisection."""
    order = order.model_copy(update={"args": without_secrets(order.order().request).args})
    if known := _known(queue, order, key):
        return known
    if Bisections(queue.engine).count_open() >= queue.settings.max_queued:
        raise QueueFull("As many bisections are under way as the service's `max_queued`. Try again later.")
    bisection = _begin(order, queue.settings)
    try:
        with queue.engine.begin() as connection:
            add_bisection(connection, bisection, order, key, queue.caller)
            queue.enqueue(connection, BISECTIONS, bisection.id)
    except IntegrityError:
        if known := _known(queue, order, key):
            return known
        raise
    return bisection


def conduct(queue: Queue, id: str) -> bool:
    """Do what can be done now, and say whether it has ended. Any worker may call it, at any time."""
    stored, store = Bisections(queue.engine), Store(queue.engine)
    bisection = stored.get(id)
    if bisection.status not in OPEN:
        return True
    if (step := bisection.next_step()) is None:
        return stored.advance(bisection, bisection.concluded(datetime.now(UTC)))
    if step.run is None:
        _queue_step(queue, bisection, step)
    elif (status := store.progress(step.run).status) == "cancelled":
        stored.advance(bisection, _cancelled(bisection))
    elif status not in OPEN:
        stored.advance(bisection, bisection.with_run(step, store.run(step.run)))
    return False


def cancel_bisection(queue: Queue, id: str) -> Bisection:
    stored = Bisections(queue.engine)
    while (bisection := stored.get(id)).status in OPEN:
        stored.advance(bisection, _cancelled(bisection))
    if bisection.status != "cancelled":
        raise Conflict(f"The bisection {id} has already ended as {bisection.finding}.")
    if bisection.steps and (run := bisection.steps[-1].run):
        cancel(queue.engine, run)
    return bisection


def _queue_step(queue: Queue, bisection: Bisection, step: Step) -> None:
    stored = Bisections(queue.engine)
    order = _order_for(stored.order(bisection.id), bisection, step, queue.settings)
    queue = queue.used_by(stored.asked_by(bisection.id))
    try:
        run = queue.submit(order, key=f"bisection {bisection.id} step {len(bisection.steps)}")
    except QueueFull:
        return
    except TwinrunError as error:
        stored.advance(bisection, bisection.with_problem(step, redaction.hidden(str(error))))
        return
    stored.advance(bisection, bisection.with_step(step.model_copy(update={"run": run})))
    if stored.get(bisection.id).status == "cancelled":
        cancel(queue.engine, run)


def _begin(order: BisectOrder, settings: Settings) -> Bisection:
    if named := redaction.secret_names({}, [*order.images, order.image or ""]):
        raise BadInput(f"The image {named[0]} has a secret in its name. Log in to its registry instead.")
    workplace = workplace_for(settings, new_id())
    bisection = Bisection(
        id=workplace.run_id,
        created_at=datetime.now(UTC),
        candidates=_patches(order, workplace) if order.patch else _images(order, workplace),
        of="patch" if order.patch else "image",
        accept_change=order.accept_change,
    )
    last = Step(position=len(bisection.candidates) - 1, image=bisection.candidates[-1].image)
    if make_plan(_order_for(order, bisection, last, settings).request, workplace).uses_endpoints:
        raise BadInput("A bisection starts its servers itself, so it takes images and no URLs.")
    return bisection


def _images(order: BisectOrder, workplace: Workplace) -> list[Candidate]:
    if not order.commits:
        return [Candidate(image=image) for image in order.images]
    commits = commits_between(
        order.repository, order.commits, api_url=workplace.github_url, token=workplace.github_token
    )
    return [
        Candidate(image=image_of(order.repository, commit, workplace.commit_image), commit=commit)
        for commit in commits
    ]


def _patches(order: BisectOrder, workplace: Workplace) -> list[Candidate]:
    """One that changes only tests or docs cannot be at fault."""
    request = order.order().request
    stock = Candidate(image=make_plan(request, workplace).targets[0].arms["before"].image)
    if not (suspects := [part for part in _on_trial(request) if part.steps]):
        raise BadInput("None of the patches changes an installed package.")
    return [stock, *(Candidate(image=p.name, commit=p.commit, subject=p.subject) for p in suspects)]


def _on_trial(request: Request) -> list[Patch]:
    """Under the names that a run gives them."""
    patch = parse_patch(((file.name, file.text) for file in request.patch_files), request.skip)
    shared = shared_change(request).patch
    return own_patches(stack_of_after(patch, shared) or patch, shared)


def _arms(order: BisectOrder, bisection: Bisection, step: Step) -> dict[str, object]:
    if bisection.of == "image":
        return {"before": Override(image=bisection.candidates[0].image), "after": Override(image=step.image)}
    if bisection.fault is None:
        return {}
    names = {each.image for each in bisection.candidates[1 : step.position + 1]}
    parts = [part for part in _on_trial(order.order().request) if part.name in names]
    return {
        "patch_files": [PatchFile(name=part.name, text=part.text) for part in parts],
        # A patch that diverges gets few passes, and a fix before the guilty patch does.
        "accept_change": not bisection.fault.diverged,
    }


def _order_for(order: BisectOrder, bisection: Bisection, step: Step, settings: Settings) -> Order:
    # One wrong step would name the wrong image, so the steps share the false-alarm budget.
    changes: dict[str, object] = {"alpha": (order.alpha or settings.alpha) / bisection.usual_steps}
    if step.thorough:
        changes["max_passes"] = min(_MORE_PASSES * (order.max_passes or settings.max_passes), _MOST_PASSES)
        changes["limit"] = order.limit and _MORE_QUESTIONS * order.limit
    fault = bisection.fault
    if fault and fault.delta and fault.delta.unit == "fraction":
        changes["margin"] = min(fault.cleared_below or 0, 0.99)
    # A failure needs no test to be decided, only as many passes as it took.
    if fault and fault.failure and not fault.added:
        changes |= {"max_passes": 1, "max_added_questions": 0}
    made = order.model_copy(update=changes).order(**_arms(order, bisection, step))
    of_patches = bisection.of == "patch"
    dissecting = [name for name in order.suites or default_suites() if of_patches and kind_of(name).dissects]
    if fault and fault.delta:
        made = _only(made, [*dissecting, listed_as(suite_of(fault.delta))])
    elif fault and fault.diverged:
        made = _only(made, dissecting)
    open_ = settings.short_way and order.margin is None and "margin" not in settings.model_fields_set
    return made.model_copy(
        update={
            "bisecting_since": bisection.created_at,
            "min_passes": fault.passes if fault else 1,
            "short_way": of_patches and open_,
        }
    )


def _only(order: Order, names: list[str]) -> Order:
    """Another suite that stays undecided would spend its whole budget at every step."""
    request = order.request
    if not (names and set(names) <= set(request.suites or default_suites())):
        return order
    protocol = Protocol(**request.protocol.model_dump(include=set[str]().union(*map(suite_keys, names))))
    addresses = {*names, *(installed(name).entry.name for name in names)}
    options = {to: keys for to, keys in request.options.items() if to in addresses}
    narrowed = request.model_copy(update={"suites": names, "protocol": protocol, "options": options})
    return order.model_copy(update={"request": narrowed})


def _cancelled(bisection: Bisection) -> Bisection:
    return bisection.model_copy(update={"status": "cancelled", "finished_at": datetime.now(UTC)})


def _known(queue: Queue, order: BisectOrder, key: str | None) -> Bisection | None:
    stored = Bisections(queue.engine)
    if key is None or (id := stored.under_key(key)) is None:
        return None
    if stored.order(id) != order:
        raise Conflict(f"This Idempotency-Key was used for another request, the bisection {id}.")
    return stored.get(id)
