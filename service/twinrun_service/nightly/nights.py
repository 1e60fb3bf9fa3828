"""Start each night once, and take it from the moving image to its findings."""

import hashlib
import logging
from collections.abc import Iterator
from datetime import UTC, datetime

from twinrun.errors import BadInput, NodeFault, TwinrunError
from twinrun.records.targets import Override, is_endpoint
from twinrun.records.verdicts import Verdict
from twinrun.redaction import hidden
from twinrun.runs.request import Request
from twinrun.runtimes import registry
from twinrun_service.errors import Conflict, NotFound
from twinrun_service.jobs import new_id
from twinrun_service.nightly.findings import (
    GOOD,
    Check,
    Night,
    Shift,
    finding_of,
    is_bad,
    is_unsettled,
    patches_of,
    reason_of,
)
from twinrun_service.nightly.notices import notice, trouble_notice
from twinrun_service.nightly.schedules import Schedule
from twinrun_service.nightly.troubles import gone_upstream, troubles_of
from twinrun_service.orders import Order
from twinrun_service.queue import NIGHTS, Queue
from twinrun_service.settings import Settings
from twinrun_service.store import Store
from twinrun_service.store.claims import OPEN
from twinrun_service.store.nights import Nights, Subject, begin_night

# No subject's name has a space.
_OF_TROUBLES = "its troubles"
# Nights through which to look for the last one that tried a stack.
_REMEMBERED = 60

logger = logging.getLogger(__name__)


def find_schedule(settings: Settings, name: str) -> Schedule:
    for schedule in settings.schedules:
        if schedule.name == name:
            return schedule
    raise NotFound(f"The service has no schedule {name}.")


def start_due_nights(queue: Queue, now: datetime) -> None:
    """Of the ticks that were missed, only the last is made up for."""
    for schedule in queue.settings.schedules:
        if tick := schedule.latest_tick(Nights(queue.engine).last_tick(schedule.name, now), now):
            _start(queue, Night(id=new_id(), schedule=schedule.name, tick=tick), by_cron=True)


def start_now(queue: Queue, name: str) -> Night:
    night = Night(id=new_id(), schedule=find_schedule(queue.settings, name).name, tick=datetime.now(UTC))
    Nights(queue.engine).last_tick(name, night.tick)
    if not _start(queue, night, by_cron=False):
        raise Conflict(f"A night of {name} is under way.")
    return night


def accept_shift(queue: Queue, name: str, watch: str, night_id: str | None, note: str) -> Shift:
    """The last night's image takes the place of both the last good one and the release."""
    schedule, nights = find_schedule(queue.settings, name), Nights(queue.engine)
    if watch not in [each.name for each in schedule.watch]:
        raise NotFound(f"The schedule {name} watches no target {watch}.")
    if not _is_kept(queue.settings, schedule.image):
        raise Conflict(f"The next night replaces what {name} has measured. Set `release` to a copy of it.")
    night = next(iter(nights.latest(name, 1)), None)
    if night and night_id not in (None, night.id):
        raise Conflict(f"The last night of {name} is {night.id}, and only its image can be accepted.")
    if night is None or night.image is None or not any(c.subject == watch and c.run for c in night.checks):
        raise Conflict(f"The last night of {name} has not measured {watch}, so there is nothing to accept.")
    shift = Shift(
        schedule=name,
        watch=watch,
        accepted_at=datetime.now(UTC),
        image=night.image,
        night=night.id,
        release=str(schedule.release),
        note=note,
    )
    if not nights.accept(shift):
        raise Conflict(f"A night of {name} is under way. Accept the shift when it has ended.")
    return shift


def conduct(queue: Queue, night_id: str) -> bool:
    """Do what can be done now, and say whether the night has ended. Any worker may call it, at any time."""
    nights = Nights(queue.engine)
    night = nights.night(night_id)
    if night.finished_at:
        return True
    subjects = nights.subjects(night.schedule)
    try:
        schedule = find_schedule(queue.settings, night.schedule)
        if night.image is None:
            nights.lay_out(_laid_out(queue, schedule, night, subjects))
            night = nights.night(night_id)
    except (TwinrunError, OSError) as error:
        logger.warning("night %s of %s: %s", night.id, night.schedule, error)
        _finish(queue, night.model_copy(update={"problem": hidden(str(error))}), subjects)
        return True
    alarmed = {name for name, subject in subjects.items() if subject.alarm}
    checks = [_advance(queue, schedule, night, check, check.subject in alarmed) for check in night.checks]
    advanced = night.model_copy(update={"checks": checks})
    if all(check.finding for check in checks):
        _finish(queue, advanced, subjects)
        return True
    if advanced != night:
        nights.note(advanced)
    return False


def _start(queue: Queue, night: Night, *, by_cron: bool) -> bool:
    with queue.engine.begin() as connection:
        if started := begin_night(connection, night, by_cron=by_cron):
            queue.enqueue(connection, NIGHTS, night.id)
    return started


def _laid_out(queue: Queue, schedule: Schedule, night: Night, subjects: dict[str, Subject]) -> Night:
    image = _resolve(queue.settings, schedule.image, moves=True)
    checks = [Check(subject=fix, against="stock") for fix in schedule.fixes]
    checks += _watch_checks(queue, schedule, subjects)
    same = {"finding": "unchanged", "reason": "The image is the same."}
    checks = [check.model_copy(update=same) if check.before == image else check for check in checks]
    return night.model_copy(update={"image": image, "checks": checks})


def _watch_checks(queue: Queue, schedule: Schedule, subjects: dict[str, Subject]) -> Iterator[Check]:
    if not (schedule.watch and schedule.release):
        return
    release = _resolve(queue.settings, schedule.release, moves=False)
    shifts = Nights(queue.engine).shifts(schedule.name)
    accepted = {shift.watch: shift.image for shift in shifts if shift.release == schedule.release}
    kept = _is_kept(queue.settings, schedule.image)
    for watch in schedule.watch:
        if kept and (known := subjects.get(watch.name)) and known.last_good:
            yield Check(subject=watch.name, against="last_good", before=known.last_good)
        yield Check(subject=watch.name, against="release", before=accepted.get(watch.name, release))


def require_pinning(settings: Settings, image: str) -> None:
    if not all(node.follows(image) for node in settings.providers(_runtime_of(settings, image))):
        raise BadInput(
            f"It names {image}, which the {settings.runtime} runtime cannot follow from night to night. "
            f"Set `runtime` to {registry.DEFAULT}, or give a virtual environment or a URL."
        )


def _runtime_of(settings: Settings, image: str) -> str:
    return registry.FOR_URLS if is_endpoint(image) else settings.runtime


def _is_kept(settings: Settings, image: str) -> bool:
    return all(node.keeps(image) for node in settings.providers(_runtime_of(settings, image)))


def _resolve(settings: Settings, image: str, *, moves: bool) -> str:
    require_pinning(settings, image)
    problems = []
    for node in settings.providers(_runtime_of(settings, image)):
        try:
            return node.pinned(image, logger.info, moves=moves)
        except TwinrunError as error:
            problems.append(str(error))
    raise NodeFault("\n".join(dict.fromkeys(problems)))


def _advance(queue: Queue, schedule: Schedule, night: Night, check: Check, alarmed: bool) -> Check:
    """What is already known to have regressed is not confirmed again."""
    if check.finding:
        return check
    store, confirmation = Store(queue.engine), None
    try:
        run_id = check.run or _submit(queue, schedule, night, check, "first")
        check = check.model_copy(update={"run": run_id})
        if store.progress(run_id).status in OPEN:
            return check
        run = store.run(run_id)
        if is_bad(run) and not alarmed:
            again = check.confirmation or _submit(queue, schedule, night, check, "again")
            check = check.model_copy(update={"confirmation": again})
            if store.progress(again).status in OPEN:
                return check
            confirmation = store.run(again)
    except (TwinrunError, OSError) as error:
        return check.model_copy(update={"finding": "unknown", "reason": hidden(str(error))})
    found = {"finding": finding_of(check.against, run, confirmation), "reason": reason_of(run)}
    return check.model_copy(update=found | {"unsettled": is_unsettled(run), "patches": patches_of(run)})


def _submit(queue: Queue, schedule: Schedule, night: Night, check: Check, which: str) -> str:
    if check.against == "stock":
        order = Order(request=Request(fix=check.subject, image=night.image, local=schedule.local))
    elif watch := next((watch for watch in schedule.watch if watch.name == check.subject), None):
        order = watch.order(before=Override(image=check.before), after=Override(image=night.image))
    else:
        raise NotFound(f"The schedule no longer watches {check.subject}.")
    if which == "again":
        order = order.model_copy(update={"request": order.request.model_copy(update={"fresh": True})})
    # Where the last good image is the release, both checks come to the same run.
    key = hashlib.sha256(f"{night.id} {check.subject} {check.before} {which}".encode()).hexdigest()
    return queue.submit(order, key=key, schedule=schedule.name)


def _finish(queue: Queue, night: Night, known: dict[str, Subject]) -> None:
    subjects, notices = [], {}
    for name in dict.fromkeys(check.subject for check in night.checks):
        checks = [check for check in night.checks if check.subject == name]
        was = known.get(name, Subject(schedule=night.schedule, name=name))
        good = all(check.finding in GOOD and not check.unsettled for check in checks)
        alarm = any(check.finding == "regressed" for check in checks) or (was.alarm and not good)
        subjects.append(
            was.model_copy(update={"alarm": alarm, "last_good": night.image if good else was.last_good})
        )
        if alarm != was.alarm and queue.settings.webhook_url:
            notices[name] = notice(night, checks, queue.settings.public_url)
    standing = {name for name, subject in known.items() if subject.alarm}
    news = [
        t for t in troubles_of(night, _inconclusive_runs(queue, night)) if t.stands != (t.name in standing)
    ]
    subjects += [
        Subject(schedule=night.schedule, name=trouble.name, alarm=trouble.stands) for trouble in news
    ]
    news += gone_upstream(night, Nights(queue.engine).latest(night.schedule, _REMEMBERED, night.tick))
    if news and queue.settings.webhook_url:
        notices[_OF_TROUBLES] = trouble_notice(night, news, queue.settings.public_url)
    Nights(queue.engine).finish(night, subjects, notices)


def _inconclusive_runs(queue: Queue, night: Night) -> set[str]:
    store, runs = Store(queue.engine), filter(None, (check.run for check in night.checks))
    return {run for run in runs if store.progress(run).verdict in (Verdict.UNDECIDED, Verdict.NOT_REPRODUCED)}
