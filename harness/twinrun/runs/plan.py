"""Turn a request into the patch and the arms of each target. Nothing is started or downloaded."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import urlsplit

from twinrun import local, server_args
from twinrun.checkpoints.folders import checkpoint_folder, is_folder_name
from twinrun.errors import BadInput
from twinrun.fixes.folders import Fix, load_fix
from twinrun.github.pull_requests import CI_ENV, CI_NOTE, is_ci_image
from twinrun.patches import Patch
from twinrun.records.documents import validate
from twinrun.records.results import PatchRecord, Role
from twinrun.records.specs import SuiteSpec, installed, kind_of, suite_keys
from twinrun.records.targets import Override, Target, is_endpoint
from twinrun.reports import titles
from twinrun.runs.builds import Ends
from twinrun.runs.candidates import one_by_one
from twinrun.runs.changes import change_of, fetch, shared_change, stack_of_after
from twinrun.runs.request import HARDWARE, Request
from twinrun.runs.workplace import Workplace
from twinrun.runtimes import registry


@dataclass(frozen=True)
class ArmPlan:
    image: str
    model: str | None
    revision: str | None
    args: list[str]
    env: dict[str, str]


@dataclass(frozen=True)
class TargetPlan:
    target: Target
    arms: Mapping[Role, ArmPlan]
    notes: list[str]
    default_suites: bool = False
    """Whether nobody listed its suites."""


@dataclass(frozen=True)
class Plan:
    title: str
    targets: list[TargetPlan]
    patch: Patch | None
    patch_record: PatchRecord | None
    folder: Path | None
    """The fix's, which holds its probes and task files."""
    null: bool
    before_patch: Patch | None = None
    before_record: PatchRecord | None = None
    """What both arms get."""
    ends: Ends | None = None
    """For a pull request that is tested as two images."""

    @property
    def uses_endpoints(self) -> bool:
        return _is_url(self.targets[0].arms["before"].image)


def make_plan(request: Request, workplace: Workplace) -> Plan:
    if request.candidates:
        plans = [make_plan(each, workplace) for each in one_by_one(request)]
        title = f"{', '.join(request.candidates)} against {request.before.model or request.model}"
        return replace(plans[0], title=title, targets=[target for plan in plans for target in plan.targets])
    _check_form(request)
    fix = load_fix(request.fix) if request.fix else None
    chosen = _chosen_targets(fix, request)
    targets = [_adjusted(target, request, fix) for target in chosen]
    _check_options(request, [spec for target in targets if not target.probe for spec in target.suites])
    change, shared = change_of(fix, request, workplace), shared_change(request)
    patch, record, ends = change.patch, change.record, None if request.null else change.ends
    stack_of_after(patch, shared.patch)
    image = change.image or registry.find(workplace.runtime).default_image
    if ends:
        request = request.model_copy(update={"after": request.after.model_copy(update={"image": ends.head})})
    planned = [
        replace(
            _target_plan(target, image, request),
            default_suites=not (request.suites or "suites" in written.model_fields_set),
        )
        for target, written in zip(targets, chosen, strict=True)
    ]
    first = planned[0].arms
    subject = record.origin if record else titles.contrast(first["before"], first["after"])
    if request.null:
        patch, record = None, None
        subject = f"{subject if fix else titles.abridged(first['before'].image)}, stock against stock"
    folder = fix.folder if fix else None
    plan = Plan(subject, planned, patch, record, folder, request.null, shared.patch, shared.record, ends)
    _check_endpoints(plan)
    return plan


def pinned(request: Request, workplace: Workplace) -> Request:
    """The same request, with its pull request as that stands now."""
    _check_form(request)
    return request.model_copy(update={"pull": fetch(request.pr, workplace)}) if request.pr else request


def _check_form(request: Request) -> None:
    given = {"a fix": request.fix, "--patch": request.patch or request.patch_files, "--pr": request.pr}
    sources = [name for name, value in given.items() if value]
    if len(sources) > 1:
        raise BadInput(f"Give either {sources[0]} or {sources[1]}, not both.")
    if not (sources or request.image or request.before.image or request.after.image or request.model):
        raise BadInput("Say what to compare: a fix, --image with --patch or --pr, or --before and --after.")
    if (request.targets or request.local) and not request.fix:
        raise BadInput("--target and --local choose among a fix's targets, so they need a fix.")
    if request.name and request.fix:
        raise BadInput("A fix's targets have their names already, so it takes no --name.")
    overrides = [override.model_copy(update={"image": None}) for override in (request.before, request.after)]
    other_image = request.after.image and not _is_url(request.after.image)
    if request.null and (other_image or overrides[1] != Override()):
        raise BadInput("--null runs the before arm twice, so it takes no --after option but a second URL.")


def _chosen_targets(fix: Fix | None, request: Request) -> list[Target]:
    if fix is None:
        return [Target(name=request.name or "default")]
    known = {target.name: target for target in fix.file.targets}
    if unknown := [name for name in request.targets if name not in known]:
        raise BadInput(f"{fix.name} has no target {unknown[0]}. It has {', '.join(known)}.")
    if request.targets:
        return [known[name] for name in dict.fromkeys(request.targets)]
    chosen = [target for target in known.values() if target.local == request.local]
    if request.local and not chosen:
        raise BadInput(f"{fix.name} has no local target. It has {', '.join(known)}.")
    return chosen or list(known.values())


def _adjusted(target: Target, request: Request, fix: Fix | None) -> Target:
    changes: dict[str, object] = {"inspect": target.inspect and request.inspect}
    changes["require_all"] = target.require_all or request.require_all
    changes["accept_change"] = target.accept_change or request.accept_change
    if request.null:
        changes |= {"expect": None, "reference": None}
    needs = {} if request.gpus == 0 else target.hardware.model_dump()
    changes["hardware"] = needs | request.model_dump(include=set(HARDWARE), exclude_none=True)
    if not target.probe:
        # A control is there for its own checkpoint.
        if (request.model or request.revision) and (request.targets or not target.control):
            changes |= {"model": request.model or target.model, "revision": request.revision}
        changes["suites"] = _suites(target, request, fix)
    return validate(target.model_dump() | changes, Target, f"target {target.name}")


def _suites(target: Target, request: Request, fix: Fix | None) -> list[dict[str, object]]:
    """An option comes from the target, then from its short form, then from `--set`."""
    own = {spec.name: _as_written(spec, fix) for spec in target.suites}
    short, suites = request.protocol.model_dump(exclude_none=True), []
    for name in request.suites or own:
        akin = next((spec for spec in target.suites if type(spec) is kind_of(name).options), None)
        keys = own.get(name, akin.manner() if akin else {})
        keys = keys | {key: value for key, value in short.items() if key in suite_keys(name)}
        for address in _addresses(name):
            keys |= request.options.get(address, {})
        suites.append(keys | {"name": name})
    return suites


def _addresses(suite: str) -> list[str]:
    """The names by which `--set` reaches it. A plug-in's own name reaches all of its suites."""
    return [installed(suite).entry.name, suite] if kind_of(suite).serves else []


def _as_written(spec: SuiteSpec, fix: Fix | None) -> dict[str, object]:
    keys = spec.model_dump(exclude_unset=True)
    return keys | {key: _in_folder(keys[key], fix.folder) for key in spec.locations() if fix and key in keys}


def _in_folder(location: object, folder: Path) -> object:
    """Where a fix says `./calls`, it means its own folder."""
    if isinstance(location, list):
        return [_in_folder(each, folder) for each in location]
    if isinstance(location, Path) or (isinstance(location, str) and location.startswith(".")):
        return str((folder / location).absolute())
    return location


def _check_options(request: Request, specs: list[SuiteSpec]) -> None:
    usable = {key for spec in specs for key in suite_keys(spec.name)}
    if idle := sorted(set(request.protocol.model_dump(exclude_none=True)) - usable):
        raise BadInput(f"--{idle[0].replace('_', '-')} means nothing to any suite of this run.")
    reached = {address for spec in specs for address in _addresses(spec.name)}
    for suite, keys in request.options.items():
        if suite not in reached:
            others = ", ".join(dict.fromkeys(spec.name for spec in specs)) or "none"
            raise BadInput(f"`{suite}` is not among this run's suites whose options can be set: {others}.")
        if "name" in keys:
            raise BadInput(f"`name` is not an option of {suite}. Choose suites with --suite.")


def _target_plan(target: Target, image: str | None, request: Request) -> TargetPlan:
    shared = [
        Override(image=target.image or image, model=target.model, revision=target.revision),
        Override(args=target.args, env=target.env),
        Override(image=request.image, args=request.args, env=request.env),
    ]
    layers: dict[Role, list[Override]] = {"before": [*shared, target.before, request.before]}
    if request.null:
        layers["after"] = [*layers["before"], request.after]
    else:
        layers["after"] = [*shared, target.after, request.after]
    if target.reference:
        layers["reference"] = [*shared, target.reference]
    arms, replaced = {}, set()
    for role, overrides in layers.items():
        arms[role], removed = _arm_plan(overrides, role, target, bool(request.fix))
        replaced.update(removed)
    note = f"twinrun sets the server's address and key itself, and replaced {', '.join(sorted(replaced))}."
    notes = [*([note] if replaced else []), *_kept_checkpoints(target, request)]
    return as_a_release_serves(TargetPlan(target, arms, notes))


def as_a_release_serves(plan: TargetPlan) -> TargetPlan:
    """If any arm's image is from vLLM's CI, every arm gets the same variables."""
    if not any(is_ci_image(arm.image) for arm in plan.arms.values()):
        return plan
    arms = {role: replace(arm, env=CI_ENV | arm.env) for role, arm in plan.arms.items()}
    return plan if arms == plan.arms else replace(plan, arms=arms, notes=[*plan.notes, CI_NOTE])


def _kept_checkpoints(target: Target, request: Request) -> Iterator[str]:
    """It may be the same model in another format, or another model, and only the user knows."""
    asked = {"before": request.before.model, "after": request.after.model, "reference": None}
    for role, own in (("before", target.before), ("after", target.after), ("reference", target.reference)):
        if request.model and request.model == target.model and own and own.model and not asked[role]:
            yield (
                f"--model does not replace the {role} arm's own checkpoint, {own.model}. "
                "The verdict means nothing unless both are the same model."
            )


def _arm_plan(
    overrides: list[Override], role: Role, target: Target, in_a_fix: bool
) -> tuple[ArmPlan, list[str]]:
    image = model = revision = None
    args, removed = [], []
    env: dict[str, str] = {}
    for override in overrides:
        image = override.image or image
        # A revision belongs to one checkpoint.
        model, revision = override.model or model, override.revision or (None if override.model else revision)
        kept, ours = server_args.without_ours(override.args)
        args += kept
        removed += ours
        env |= override.env
    if env.pop("VLLM_API_KEY", None) is not None:
        removed.append("VLLM_API_KEY")
    if "CUDA_VISIBLE_DEVICES" in env:
        raise BadInput(
            "twinrun chooses the arms' GPUs. To narrow its choice, set CUDA_VISIBLE_DEVICES on twinrun."
        )
    if image is None:
        raise BadInput(f"The {role} arm has no image. Give --image or --{role}.")
    if target.probe:
        return ArmPlan(image, None, None, [], env), []
    if not _is_url(image):
        if model is None:
            advice = " Or run the fix's small targets with --local." if in_a_fix else ""
            raise BadInput(f"The target {target.name} has no checkpoint. Give --model.{advice}")
        # An absolute path is looked for on the node, which may be another machine.
        if not model.startswith((local.PREFIX, "/")) and is_folder_name(model):
            checkpoint_folder(model)
        server_args.gpus_needed(args)
    return ArmPlan(image, model, revision, args, env), removed


def _check_endpoints(plan: Plan) -> None:
    arms = [arm for target in plan.targets for arm in target.arms.values()]
    urls = [arm for arm in arms if _is_url(arm.image)]
    if not urls:
        return
    if len(urls) < len(arms):
        raise BadInput("Give two URLs or two images, not one of each.")
    if plan.patch_record or plan.before_patch or any(arm.args or arm.env or arm.revision for arm in arms):
        raise BadInput("Servers that already run take no patch, revision, arguments or environment.")


def _is_url(image: str) -> bool:
    if not is_endpoint(image):
        return False
    try:
        parts = urlsplit(image)
        sound = parts.hostname and parts.port != 0 and not (parts.username or parts.password or parts.query)
    except ValueError:
        sound = False
    if not sound:
        raise BadInput(
            "A server's URL looks like http://HOST:PORT. Its key goes in TWINRUN_ENDPOINT_API_KEY."
        )
    return True
