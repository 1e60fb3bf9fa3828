"""Everything that can be fetched, built and checked before a model is loaded."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from twinrun import local, server_args
from twinrun.checkpoints.companions import Companion
from twinrun.checkpoints.folders import Checkpoint
from twinrun.errors import BadInput, Inconclusive
from twinrun.patches import FileChange
from twinrun.records.gpus import Gpu
from twinrun.records.results import Difference, Role, TargetResult
from twinrun.records.specs import SuiteSpec
from twinrun.records.targets import is_endpoint, is_task_file
from twinrun.runs.builds import UNSEEN
from twinrun.runs.companions import Companions
from twinrun.runs.differences import difference_notes, differences
from twinrun.runs.plan import ArmPlan, Plan, TargetPlan, as_a_release_serves
from twinrun.runs.stacks import Stacked, paths_to_read, stacked
from twinrun.runs.workplace import Workplace
from twinrun.runtimes.base import Build, Disk, Runtime, Scheduler
from twinrun.runtimes.gpus import choose_gpus
from twinrun.suites import Script, Suite, SuiteContext
from twinrun.suites.building import script_of, suites_of

ARMS_ARE_ALIKE = "The two arms differ in nothing. To measure the noise between restarts, give --null."
_SHARED_ALONE = "Both arms get --before-patch, so they differ in nothing. Give the patch on trial as --patch."
_PROBLEMS_SHOWN, _PATHS_SHOWN = 3, 5


@dataclass(frozen=True)
class PreparedArm:
    plan: ArmPlan
    build: Build
    checkpoint: Checkpoint | None
    gpus: Sequence[Gpu]
    companions: Mapping[Companion, Checkpoint] = field(default_factory=dict)
    carried: Sequence[FileChange] = ()
    """All that its build has beyond its image."""

    @property
    def companion_folders(self) -> dict[Companion, Path]:
        return {wanted: fetched.folder for wanted, fetched in self.companions.items()}

    @property
    def served_name(self) -> str:
        return server_args.served_name(self.plan.args) or self.plan.model or ""

    @property
    def identity(self) -> tuple[object, ...]:
        """Equal for arms that differ in nothing."""
        checkpoint = self.checkpoint.revision if self.checkpoint else self.plan.model
        image, commits = self.build.digest or self.build.name, [c.revision for c in self.companions.values()]
        return image, checkpoint, self.plan.args, sorted(self.plan.env.items()), *commits


@dataclass(frozen=True)
class Prepared:
    plan: TargetPlan
    arms: Mapping[Role, PreparedArm]
    changes: Sequence[FileChange]
    suites: Sequence[Suite]
    probe: Script | None
    notes: Sequence[str]
    differ_by_patch_alone: bool
    stack: Stacked = field(default_factory=Stacked)
    differences: Sequence[Difference] = ()
    caveats: Sequence[str] = ()
    """What any verdict has to say."""
    of_one_pull_request: bool = False
    """The images are those of its merge base and its head."""

    def told_in(self, result: TargetResult) -> TargetResult:
        """With what only the preparation knows."""
        known = {"patches": list(self.stack.patches), "differences": list(self.differences)}
        notes = [*self.stack.attributions(result), *result.notes, *difference_notes(self.differences)]
        return result.model_copy(
            update=known | {"reason": " ".join([result.reason, *self.caveats]), "notes": notes}
        )


@dataclass(frozen=True)
class Unprepared:
    plan: TargetPlan
    error: Inconclusive


def prepare_target(
    plan: Plan, target: TargetPlan, runtime: Runtime, workplace: Workplace, say: Callable[[str], None]
) -> Prepared:
    """Raises NodeFault when another node might do better; its subclass NodeUnfit when this one is sound."""
    return Preparer(plan, runtime, workplace, say).target(target)


def gpus_wanted(target: TargetPlan) -> int | None:
    """None stands for as many as the arguments need, if the node has GPUs at all."""
    needs, images = target.target.hardware, [arm.image for arm in target.arms.values()]
    if needs.gpus == 0 or any(map(is_endpoint, images)):
        return 0
    if needs.gpus or needs.compute_capability or needs.memory_gib:
        return max(_counts(target).values())
    for_cpu = all(image.startswith(local.PREFIX) or "-cpu" in image for image in images)
    return 0 if for_cpu or target.target.probe else None


def gpus_at_hand(target: TargetPlan, runtime: Runtime) -> list[Gpu]:
    """A scheduler's are not known yet, so placeholders stand for them until `allocated` has the real ones."""
    if (wanted := gpus_wanted(target)) == 0:
        return []
    if not isinstance(runtime, Scheduler):
        return runtime.gpus()
    count = max(_counts(target).values()) if wanted or runtime.offers_gpus() else 0
    least = target.target.hardware.compute_capability or 0
    unknown: dict[str, Any] = dict(
        name="GPU not yet granted", driver="unknown", memory_mib=None, used_mib=None
    )
    return [Gpu(index=index, uuid=str(index), compute_capability=least, **unknown) for index in range(count)]


def place(target: TargetPlan, present: Sequence[Gpu]) -> dict[Role, list[Gpu]]:
    """The arms take turns on the same GPUs. Raises NodeUnfit when these cannot serve the target."""
    wanted = gpus_wanted(target)
    if wanted == 0 or (wanted is None and not present):
        return {role: [] for role in target.arms}
    counts = _counts(target)
    chosen = choose_gpus(present, max(counts.values()), target.target.hardware)
    return {role: chosen[:count] for role, count in counts.items()}


def _counts(target: TargetPlan) -> dict[Role, int]:
    def count(arm: ArmPlan) -> int:
        least = target.target.hardware.gpus or server_args.gpus_of_stages(arm.args, arm.model or "") or 0
        return max(least, server_args.gpus_needed(arm.args))

    return {role: count(arm) for role, arm in target.arms.items()}


class Preparer:
    """Reads each image and checkpoint once, however many targets share it."""

    def __init__(
        self, plan: Plan, runtime: Runtime, workplace: Workplace, say: Callable[[str], None]
    ) -> None:
        self._plan, self._runtime, self._workplace, self._say = plan, runtime, workplace, say
        self._stock = functools.cache(runtime.stock)
        self._image = functools.cache(
            lambda name: plan.ends.image(name, workplace, say) if plan.ends else name
        )
        self._checkpoints: dict[tuple[str, str | None], Checkpoint] = {}
        self._companions = Companions(runtime, plan.folder, workplace.roots)

    def target(self, plan: TargetPlan) -> Prepared:
        """The steps that take least time to fail come first."""
        target, patch, shared, ends = plan.target, self._plan.patch, self._plan.before_patch, self._plan.ends
        for arm in plan.arms.values():
            if arm.model and self._runtime.starts_servers:
                self._runtime.disk.check(arm.model)
        gpus = place(plan, gpus_at_hand(plan, self._runtime))
        context = SuiteContext(
            self._workplace,
            self._say,
            on_gpus=bool(gpus["before"]),
            starts_servers=self._runtime.starts_servers,
            by_default=plan.default_suites,
            folder=self._plan.folder,
        )
        probe = script_of(target.probe, context) if target.probe else None
        built = {role: replace(arm, image=self._image(arm.image)) for role, arm in plan.arms.items()}
        plan = as_a_release_serves(replace(plan, arms=built))
        paths, notes = paths_to_read(patch, shared), list(plan.notes)
        distributions = ("vllm", *(probe.distributions if probe else ()))
        builds = {role: self._stock(arm.image, paths, distributions) for role, arm in plan.arms.items()}
        notes += [note for build in builds.values() for note in build.notes]
        stack = stacked(patch, shared, builds)
        notes += [*(ends.check(builds) if ends else []), *stack.notes]
        suites: list[Suite] = []
        if probe:
            for build in builds.values():
                probe.check_releases(build.name, build.versions)
        else:
            suites = suites_of([self._located(spec) for spec in target.suites], context)
        _check_floors(suites)
        if "reference" in builds and not any(map(_has_a_score, suites)):
            notes.append("The reference arm is not used: it needs a task, such as gsm8k, that decides.")
            del builds["reference"]
        # A node's disk is read and written by an image's own Python, and after's image is the one on trial.
        trusted = builds["before"]
        arms = {
            role: self._arm(plan.arms[role], build, gpus[role], trusted) for role, build in builds.items()
        }
        if target.hardware.gpus is None:
            notes += [note for arm in arms.values() for note in _check_stages(arm)]
        if target.inspect and self._runtime.starts_servers:
            notes += _inspect(self._runtime.disk, list(arms.values()), trusted)
        arms = {role: self._accompanied(arm, trusted, notes) for role, arm in arms.items()}
        alike = arms["before"].identity == arms["after"].identity
        if alike and not (stack.changes or self._plan.null):
            raise BadInput(_SHARED_ALONE if shared and _named_alike(plan) else ARMS_ARE_ALIKE)
        notes += ["The arms differ by more than the patch."] if stack.changes and not alike else []
        notes += [f"Both arms have {both.origin}."] if (both := self._plan.before_record) else []
        left_out = dict.fromkeys(path for each in (shared, patch) if each for path in each.left_out)
        return Prepared(
            plan,
            {role: self._patched(arm, stack.by_role.get(role, ())) for role, arm in arms.items()},
            stack.changes,
            suites,
            probe,
            list(dict.fromkeys(notes)),
            alike,
            stack,
            differences(builds["before"], builds["after"], built["before"].env.keys() & built["after"].env),
            [*([UNSEEN] if ends else []), *([_not_tested(list(left_out))] if left_out else [])],
            of_one_pull_request=ends is not None,
        )

    def _patched(self, arm: PreparedArm, changes: Sequence[FileChange]) -> PreparedArm:
        files = {change.path: change.after for change in changes}
        return replace(arm, build=self._runtime.patched(arm.build, files), carried=changes) if files else arm

    def _located(self, spec: SuiteSpec) -> SuiteSpec:
        """A task file that a fix names is in the fix's folder."""
        file = self._plan.folder and self._plan.folder / spec.name
        found = file and is_task_file(spec.name) and file.is_file()
        return spec.model_copy(update={"name": str(file)}) if found else spec

    def _arm(self, plan: ArmPlan, build: Build, gpus: Sequence[Gpu], trusted: Build) -> PreparedArm:
        if build.models is None:
            checkpoint = self._checkpoint(plan.model, plan.revision, trusted) if plan.model else None
            return PreparedArm(plan, build, checkpoint, gpus)
        model = plan.model or (build.models[0] if len(build.models) == 1 else None)
        if model not in build.models:
            offered = ", ".join(build.models) or "no model"
            raise BadInput(f"{build.name} serves {offered}. Give one of those as --model.")
        return PreparedArm(replace(plan, model=model), build, None, gpus)

    def _checkpoint(self, model: str, revision: str | None, build: Build) -> Checkpoint:
        if (model, revision) not in self._checkpoints:
            self._checkpoints[model, revision] = self._runtime.disk.fetch(model, revision, build)
        return self._checkpoints[model, revision]

    def _accompanied(self, arm: PreparedArm, trusted: Build, notes: list[str]) -> PreparedArm:
        if arm.checkpoint is None:
            return arm
        fetched = self._companions.of(arm.plan, arm.checkpoint, trusted, notes)
        notes += [note for each in (arm.checkpoint, *fetched.values()) for note in each.notes]
        return replace(arm, companions=fetched)


def _check_stages(arm: PreparedArm) -> list[str]:
    """For a target that does not say how many GPUs it needs."""
    args, count = arm.plan.args, len(arm.gpus)
    if not (count and arm.checkpoint and server_args.is_omni(args)):
        return []
    needed = server_args.gpus_of_stages(args, str(arm.checkpoint.config.get("model_type")))
    if needed and needed > count:
        raise BadInput(
            f"vllm-omni's default stages for {arm.plan.model} use {needed} GPUs. Give --gpus {needed}."
        )
    if needed or server_args.gpus_of_stages(args, arm.plan.model or ""):
        return []
    return [f"The stages of --omni were given {count} GPU(s). If they use more, say how many with --gpus."]


def _named_alike(plan: TargetPlan) -> bool:
    return plan.arms["before"].image == plan.arms["after"].image


def _not_tested(paths: Sequence[str]) -> str:
    more = f" and {len(paths) - _PATHS_SHOWN} more files" if len(paths) > _PATHS_SHOWN else ""
    return f"This leaves out {', '.join(paths[:_PATHS_SHOWN])}{more}, as --skip asked."


def _has_a_score(suite: Suite) -> bool:
    return not suite.spec.informational and any(metric.tolerance is None for metric in suite.metrics)


def _check_floors(suites: Sequence[Suite]) -> None:
    for suite in suites:
        if suite.spec.floor is not None and any(m.primary and not m.higher_is_better for m in suite.metrics):
            raise BadInput(f"Lower is better in {suite.name}, so it can have no floor.")


def _inspect(disk: Disk, arms: Sequence[PreparedArm], trusted: Build) -> list[str]:
    notes = []
    served = {(arm.checkpoint.folder, tuple(arm.plan.args)): arm for arm in arms if arm.checkpoint}
    for (folder, args), arm in served.items():
        name = arm.plan.model
        found = disk.inspect(
            folder, trusted, server_args.tensor_parallel(args), server_args.expert_parallel(args)
        )
        if found.problems:
            shown = [f"{problem.tensor}: {problem.message}" for problem in found.problems[:_PROBLEMS_SHOWN]]
            advice = "`twinrun inspect` lists them all. To serve it anyway, give --no-inspect."
            raise BadInput("\n".join([f"The checkpoint {name} has problems.", *shown, advice]))
        if found.warnings:
            notes.append(f"`twinrun inspect` has warnings about the checkpoint {name}.")
    return notes
