"""What the two arms' readings amount to. docs/replay.md has the reasons for the limits."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from statistics import median_low

from twinrun.records.numerics import ModuleGap, Numerics, not_checked
from twinrun.suites.inside import Dissection
from twinrun.suites.replay import compiled
from twinrun.suites.replay.ranking import ranking
from twinrun.suites.replay.readings import Distance, Reading, Tensor, Worst
from twinrun.suites.replay.shapes import in_words

# In the order in which they describe a fault best.
LIMITS = {
    "overall_gain": 2**-8,
    "gain": 2**-8,
    "error": 2**-6,
    "row_error": 2**-5,
    "row_gain": 0.01,
    "row_scale": 2**-6,
    "channel": 2**-4,
    "channel_gain": 2**-5,
    "offset": 2**-6,
}
_ABOVE_THE_NOISE = 3
# A module whose own noise raises a limit beyond this has not been compared to any purpose.
_NOISIEST = {"overall_gain": 2**-6, "error": 0.5}
# How many times the floor the compiled path's KL is, at most for rounding and at least for a fault.
# Few positions are decoded, so their mean is less sure.
_KL_LIMITS = {"read": (2, 3), "decoded": (4, 6)}
_LEAST_FLOOR = 1e-5
# A result that has nothing to do with stock's has a gain of -1, yet is not too small.
_NO_LONGER_A_SCALE = 0.5
_FEW_UNSHARED = 0.25

Noise = dict[str, dict[str, float]]
"""By tensor and measure."""


@dataclass(frozen=True)
class Excess:
    measure: str
    worst: Worst


def dissect(stock: Reading, after: Reading) -> Dissection:
    ran: defaultdict[tuple[str, str], set[str]] = defaultdict(set)
    for path, mark, modules in after.ran:
        ran[path, mark].update(map(_shown, modules))
    noise = _noise(stock.tensors)
    return Dissection(
        _numerics(stock, after, noise),
        gap=_gap(stock, after, noise),
        in_modules=ran,
        loading=set(after.loading),
        elsewhere=set(after.elsewhere),
        unrecorded=after.unrecorded,
    )


def awaiting(stock: Reading) -> Dissection:
    gap = f"{_shown(stock.idle[0])} took no part in the replay" if stock.idle else None
    return Dissection(
        not_checked("after did not get that far"), gap, elsewhere=set(stock.elsewhere), awaited=True
    )


def _numerics(stock: Reading, after: Reading, noise: Noise) -> Numerics:
    if why := stock.why_not or (None if after.tensors else after.why_not):
        return not_checked(why)
    if after.unrecorded or stock.floor is None:
        return not_checked("stock's recording is no longer on this node. `--fresh` makes it again")
    excesses = {name: _excess(own, noise.get(name, {})) for name, own in after.tensors.items()}
    found = _by_modules(after, excesses) or _by_the_compiled_path(stock, after, stock.floor)
    if found.finding == "rounding":
        found = found.model_copy(update={"reason": found.reason + _excused(after.tensors, noise)})
    if after.astray or after.why_not:
        return found.model_copy(update={"modules": _profile(after.tensors, excesses) if found.module else []})
    kl = compiled.distance(stock.texts, after.texts).read
    figures = {"kl": kl, "kl_floor": stock.floor.read, "modules": _profile(after.tensors, excesses)}
    # With many modules that only one arm has, they are not of one architecture.
    if len(after.unshared) < _FEW_UNSHARED * len({tensor.module for tensor in after.tensors.values()}):
        figures["ranking"] = ranking(after.tensors, [name for name in excesses if excesses[name]])
    return found.model_copy(update=figures)


def _excess(own: Tensor, noise: Mapping[str, float]) -> Excess | None:
    beyond = {
        measure: worst
        for measure, limit in LIMITS.items()
        if (worst := own.worst.get(measure)) and worst.size > max(limit, noise.get(measure, 0))
    }
    overall, step = beyond.get("overall_gain"), beyond.get("gain")
    if overall and step and abs(step.gain) > 2 * abs(overall.gain) and abs(step.gain) > step.error / 2:
        # It lies in a few steps, and the mean over all would understate it.
        del beyond["overall_gain"]
    return next((Excess(*each) for each in beyond.items()), None)


def _noise(stocks: Mapping[str, Tensor]) -> Noise:
    """What noise can explain in each tensor. One layer's can be low by chance, so the median's counts too."""
    alike: defaultdict[str, dict[str, Tensor]] = defaultdict(dict)
    for name, tensor in stocks.items():
        alike[re.sub(r"\.\d+\.", ".", name)][name] = tensor
    noise: Noise = {name: {} for name in stocks}
    for layers, measure in product(alike.values(), LIMITS):
        sizes = {name: own.worst[measure].size if measure in own.worst else 0 for name, own in layers.items()}
        usual = median_low(sizes.values())
        for name, size in sizes.items():
            noise[name][measure] = _ABOVE_THE_NOISE * max(size, usual)
    return noise


def _by_modules(after: Reading, excesses: Mapping[str, Excess | None]) -> Numerics | None:
    earlier = "is identical"
    for name, tensor in after.tensors.items():
        if excess := excesses[name]:
            module, worst = _shown(tensor.module), excess.worst
            reason = f"{module} {_fault(excess)}; everything before it {earlier}."
            return Numerics(
                finding="diverged", module=module, gain=worst.gain, error=worst.error, reason=reason
            )
        earlier = "is within rounding" if tensor.worst else earlier
    if after.why_not:
        return not_checked(after.why_not)
    if after.astray:
        return not_checked("the arms did not turn the same requests into the same batches and tokens")
    return None if after.tensors else not_checked("the arms have no module in common")


def _fault(excess: Excess) -> str:
    worst = excess.worst
    where = f", in {in_words(worst.step)}" if worst.step else ""
    if excess.measure == "offset":
        return f"has a constant offset of {_share(worst.size)}"
    if excess.measure not in ("overall_gain", "gain", "error"):
        part = excess.measure.partition("_")[0]
        return f"is off by {_share(worst.size)} in its worst {part}{where}"
    # Other steps may be nearly as far off.
    where = where and f" at its worst{where}"
    if abs(worst.gain) < worst.error / 2 or worst.error > _NO_LONGER_A_SCALE:
        return f"is off by {_share(worst.error)}{where}"
    return f"is {_share(abs(worst.gain))} too {'small' if worst.gain < 0 else 'large'}{where}"


def _by_the_compiled_path(stock: Reading, after: Reading, floor: Distance) -> Numerics:
    """No module is beyond its limits."""
    differing = [tensor.worst["overall_gain"] for tensor in after.tensors.values() if tensor.worst]
    which = "module that the arms share" if after.unshared else "module"
    if not differing and _same_bits(stock, after):
        reason = f"No bit differs in any {which}, nor on the compiled path."
        return Numerics(finding="identical", gain=0, error=0, reason=reason)
    modules = f"Every {which} is {'within rounding' if differing else 'identical'}"
    apart, floors = compiled.distance(stock.texts, after.texts), dict.fromkeys(_KL_LIMITS, floor.read)
    floors["decoded"] = max(floor.read, floor.decoded)
    for finding, bound in (("diverged", 1), ("not_checked", 0)):
        for part, limits in _KL_LIMITS.items():
            if (kl := getattr(apart, part)) > limits[bound] * max(floors[part], _LEAST_FLOOR):
                how = (
                    "computes something else" if bound else "is further off than rounding is known to take it"
                )
                reason = (
                    f"{modules}, but the compiled path {how}: its KL on tokens that are {part} is "
                    f"{kl:.2g} nats, where rounding gives {floors[part]:.2g}."
                )
                return Numerics.model_validate({"finding": finding, "reason": reason})
    return Numerics(
        finding="rounding",
        gain=max((worst.gain for worst in differing), key=abs, default=0),
        error=max((worst.error for worst in differing), default=0),
        reason=f"{modules}, and the compiled path's KL is {apart.read:.2g} nats, "
        f"where rounding gives {floor.read:.2g}.",
    )


def _excused(tensors: Mapping[str, Tensor], noise: Noise) -> str:
    """The largest error that only noise lets pass. A fault with no direction would look the same."""
    errors = {name: own.worst["error"].size for name, own in tensors.items() if "error" in own.worst}
    name = max(errors, key=errors.__getitem__, default="")
    if errors.get(name, 0) <= LIMITS["error"]:
        return ""
    return (
        f" {_shown(tensors[name].module)} is off by {_share(errors[name])}, which counts as rounding because "
        f"one rounding step of the input gives {_share(noise[name]['error'] / _ABOVE_THE_NOISE)} "
        "in such a module on stock."
    )


def _same_bits(stock: Reading, after: Reading) -> bool:
    return [text.bits for text in stock.texts] == [text.bits for text in after.texts]


def _gap(stock: Reading, after: Reading, noise: Noise) -> str | None:
    noisy = [
        stock.tensors[name].module
        for name, sizes in noise.items()
        if any(sizes[measure] > most for measure, most in _NOISIEST.items())
    ]
    for modules, why in (
        (after.unshared, "is not the same module in both arms"),
        (after.idle, "took no part in the replay"),
        (noisy, "is too noisy on stock to be compared"),
    ):
        if modules:
            return f"{_shown(modules[0])} {why}"
    if not (any(tensor.worst for tensor in after.tensors.values()) or _same_bits(stock, after)):
        return "the arms differ only on the compiled path, whose modules cannot be compared"
    return None


def _profile(tensors: Mapping[str, Tensor], excesses: Mapping[str, Excess | None]) -> list[ModuleGap]:
    """Each module by the tensor that is furthest off, where it first makes one."""
    gaps: dict[str, ModuleGap] = {}
    for name, tensor in tensors.items():
        excess, module = excesses[name], _shown(tensor.module)
        worst = excess.worst if excess else tensor.worst.get("overall_gain", Worst(0, 0, 0, ""))
        gap = ModuleGap(name=module, gain=worst.gain, error=worst.error, flagged=excess is not None)
        gaps[module] = max(gaps.get(module, gap), gap, key=lambda each: (each.flagged, each.error))
    return list(gaps.values()) if any(tensor.worst for tensor in tensors.values()) else []


def _shown(module: str) -> str:
    return module.removeprefix("model.") or "model"


def _share(size: float) -> str:
    return f"{size:.1%}" if size < 1 else "more than 100%"
