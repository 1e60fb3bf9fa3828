"""Find the settings with which the service cannot work, before a night does.

They are not refused when they are read, since most commands have no use for them.
"""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from functools import partial

import httpx2
from huggingface_hub.errors import HFValidationError
from huggingface_hub.utils import validate_repo_id  # type: ignore[attr-defined]

from twinrun import local
from twinrun.checkpoints.folders import is_folder_name
from twinrun.errors import BadInput, TwinrunError
from twinrun.files.text import typed_path
from twinrun.fixes.folders import load_fix
from twinrun.github.api import VLLM, connect
from twinrun.github.pull_requests import image_of
from twinrun.local.releases import find_release
from twinrun.records.targets import Override, is_endpoint, is_task_file
from twinrun.runs.nodes import LOCAL
from twinrun.runs.plan import make_plan
from twinrun.runs.request import Request
from twinrun.runtimes import registry
from twinrun.runtimes.provider import AnyProvider
from twinrun.suites import require_suite
from twinrun_service.admission import admit
from twinrun_service.bot.repositories import Repository
from twinrun_service.catalog import fix_folder, located
from twinrun_service.jobs import workplace_for
from twinrun_service.nightly.nights import require_pinning
from twinrun_service.nightly.schedules import Schedule, Watch
from twinrun_service.orders import Submission
from twinrun_service.queue import require_fitting_nodes, without_secrets
from twinrun_service.settings import Settings
from twinrun_service.tokens import find_token, named_tokens

# [REGISTRY/]repository[:TAG][@DIGEST], or an image's id.
_IMAGE = re.compile(
    r"([\w.:\[\]-]+/)?[a-z0-9][a-z0-9_./-]*(:\w[\w.-]*)?(@[a-z0-9]+:[0-9a-f]{32,})?", re.ASCII
)

_Checks = Iterator[tuple[str, Callable[[], object]]]


def faults(settings: Settings) -> list[str]:
    """What can never work. Nothing is downloaded, and no node is asked."""
    found = []
    for place, check in _checks(settings):
        try:
            check()
        except TwinrunError as error:
            found.append(f"{place}: {error}")
    return found


def doubts(settings: Settings) -> list[str]:
    """What has no effect, or fails some runs until a disk is mounted or a fix's folder is completed."""
    lacking = [
        f"schedule {schedule.name}, {fix}: One of its targets names no checkpoint, so no night can check it. "
        "Give it a `model`, or set `local = true` on the schedule."
        for schedule in settings.schedules
        for fix in schedule.fixes
        if _lacks_a_checkpoint(fix, schedule, settings)
    ]
    return [*_unused(settings), *_absent_folders(settings), *lacking]


def _unused(settings: Settings) -> Iterator[str]:
    default, tables = registry.DEFAULT, settings.runtimes
    if settings.runtime != default and settings.nodes != [LOCAL]:
        yield f"nodes: The {settings.runtime} runtime uses none. Remove them, or set `runtime` to {default}."
    for name in sorted(set(tables) - set(registry.names())):
        yield f"runtimes.{name}: No such runtime is installed, so nothing reads this table."
    for name, keys in registry.FLAT_KEYS.items():
        for key, flat in keys.items():
            if key in tables.get(name, {}) and flat in settings.model_fields_set:
                yield f"runtimes.{name}.{key}: The setting `{flat}` outranks it. Remove one of them."


def _nodes(settings: Settings) -> Sequence[AnyProvider]:
    """Settings that give none are a fault of their own."""
    try:
        return settings.providers()
    except BadInput:
        return []


def _lacks_a_checkpoint(fix: str, schedule: Schedule, settings: Settings) -> bool:
    try:
        targets = load_fix(fix_folder(settings, fix)).file.targets
    except BadInput:
        return False
    return any(t.local == schedule.local and not (t.probe or t.model or t.before.model) for t in targets)


def _absent_folders(settings: Settings) -> list[str]:
    folders = {"fixes_dir": settings.fixes_dir, "gsm8k_dir": settings.gsm8k_dir}
    if not any(node.url for node in _nodes(settings)):
        for schedule in settings.schedules:
            for watch in (watch for watch in schedule.watch if watch.model.startswith("/")):
                folders[f"schedule {schedule.name}, {watch.name}"] = typed_path(watch.model)
    return [
        f"{place}: There is no folder {folder} on this machine. Runs that need it will fail."
        for place, folder in folders.items()
        if folder and not os.path.isdir(folder)  # noqa: PTH112
    ]


def _checks(settings: Settings) -> _Checks:
    for name in registry.names():
        if name == settings.runtime or name in settings.runtimes:
            yield f"runtimes.{name}", partial(settings.providers, name)
    yield "api_token", partial(find_token, settings)
    if settings.api_tokens:
        yield "api_tokens", partial(named_tokens, settings)
    if settings.github_app_id or settings.github_app_key:
        yield "github_app_key", lambda: connect(settings.github_url, settings.github_credentials)
    yield "github_url", partial(_address, settings.github_url)
    yield "commit_image", partial(image_of, VLLM, "0" * 40, settings.commit_image)
    if settings.webhook_url is not None:
        yield "webhook_url", partial(_address, settings.webhook_url.get_secret_value())
    if settings.public_url:
        yield "public_url", partial(_address, settings.public_url)
    for index, url in enumerate(settings.allowed_endpoints):
        yield f"allowed_endpoints[{index}]", partial(_address, url)
    for schedule in settings.schedules:
        yield from _of_a_schedule(schedule, settings)
    if settings.repositories:
        yield "repositories", partial(_can_answer, settings)
    for repository in settings.repositories:
        for target in repository.targets:
            yield (
                f"repository {repository.name}, {target.name}",
                partial(_bot_run, repository, target, settings),
            )


def _can_answer(settings: Settings) -> None:
    if not settings.github_webhook_secret or not settings.github_credentials:
        raise BadInput("The bot needs `github_webhook_secret`, and `github_token` or an App.")
    connect(settings.github_url, settings.github_credentials)


def _bot_run(repository: Repository, target: Submission, settings: Settings) -> None:
    request = target.order().request
    admit(request, settings)
    image = request.image or request.before.image or registry.find(settings.runtime).default_image
    image = image or image_of(repository.name, "0" * 40, settings.commit_image)
    _run(request.model_copy(update={"image": image}), settings)


def _of_a_schedule(schedule: Schedule, settings: Settings) -> _Checks:
    place = f"schedule {schedule.name}"
    yield place, partial(_can_start, schedule, settings)
    for key, image in (("image", schedule.image), ("release", schedule.release)):
        if image:
            yield f"{place}, {key}", partial(_image, image, settings)
    # A faulty image is named once, above. Of the others, only the name says whether they are for a CPU.
    by_url = is_endpoint(schedule.image) and not schedule.fixes
    image = schedule.image if _IMAGE.fullmatch(schedule.image) or by_url else "faulty"
    for fix in schedule.fixes:
        # That is among the doubts.
        model = "any/model" if _lacks_a_checkpoint(fix, schedule, settings) else None
        request = Request(fix=fix, image=image, local=schedule.local, model=model)
        yield f"{place}, {fix}", partial(_run, request, settings)
    for watch in schedule.watch:
        yield f"{place}, {watch.name}", partial(_watch, watch, Override(image=image), settings)


def _watch(watch: Watch, arm: Override, settings: Settings) -> None:
    _run(watch.order(before=arm, after=arm).request, settings)


def _address(url: str) -> None:
    """It may be a secret, so it is not quoted."""
    try:
        parts = httpx2.URL(url)
    except httpx2.InvalidURL:
        parts = httpx2.URL()
    if parts.scheme not in ("http", "https") or not parts.host or re.search(r"\s", url):
        raise BadInput("It must be an address that starts with https:// or http://, with no spaces.")


def _can_start(schedule: Schedule, settings: Settings) -> None:
    for image in filter(None, (schedule.image, schedule.release)) if _nodes(settings) else ():
        require_pinning(settings, image)
    urls = {name.rstrip("/").removesuffix("/v1") for name in (schedule.image, schedule.release or "")}
    if any(map(is_endpoint, urls)) and (schedule.fixes or sum(map(is_endpoint, urls)) != 2):
        raise BadInput("With a URL, `image` and `release` must be two different URLs, and there is no fix.")
    if next(schedule.ticks(datetime.now(UTC)), None) is None:
        raise BadInput(f"The time `{schedule.cron}` never comes. Correct `cron`.")


def _image(name: str, settings: Settings) -> None:
    """Only the default runtime takes nothing but an image."""
    if name.startswith(local.PREFIX):
        find_release(name)
    elif is_endpoint(name):
        _address(name)
    elif settings.runtime == registry.DEFAULT and not _IMAGE.fullmatch(name):
        raise BadInput("It must be the name of an image, such as vllm/vllm-openai:nightly.")


def _run(request: Request, settings: Settings) -> None:
    plan = make_plan(located(without_secrets(request), settings), workplace_for(settings, "vetting"))
    for target in plan.targets:
        for model in filter(None, {arm.model for arm in target.arms.values()}):
            _model(model)
        for spec in target.target.suites:
            if not (plan.folder and is_task_file(spec.name) and (plan.folder / spec.name).is_file()):
                require_suite(spec)
    nodes = _nodes(settings)
    declared = {node.name: node.declared_gpus for node in nodes if node.declared_gpus is not None}
    if nodes and len(declared) == len(nodes):
        require_fitting_nodes(plan, declared)


def _model(name: str) -> None:
    if name.startswith(local.PREFIX):
        # It takes a second to import.
        from twinrun.checkpoints.local import find_recipe

        find_recipe(name)
    elif not is_folder_name(name):
        try:
            validate_repo_id(name)
        except HFValidationError:
            raise BadInput(f"{name} is neither a folder nor a name that the hub could have.") from None
