"""What a checkpoint's configuration promises about each layer, read as vLLM reads it."""

import fnmatch
import re
from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import Any, Protocol

from pydantic import BaseModel, ValidationError

from twinrun.checkpoints.inspection import names
from twinrun.checkpoints.inspection.findings import Findings
from twinrun.checkpoints.inspection.shards import read_object

_LEGACY = "hf_quant_config.json"


class Precision(Enum):
    W4A4 = auto()
    W4A16 = auto()
    OTHER = auto()
    UNLISTED = auto()


NVFP4 = (Precision.W4A4, Precision.W4A16)


@dataclass(frozen=True)
class Roles:
    """The last part of each tensor's name."""

    values: str
    global_scale: str
    input_scale: str
    reciprocal: bool
    block_scales: str = "weight_scale"


MODELOPT = Roles("weight", "weight_scale_2", "input_scale", reciprocal=False)
COMPRESSED_TENSORS = Roles("weight_packed", "weight_global_scale", "input_global_scale", reciprocal=True)


class Scheme(Protocol):
    format: str
    roles: Roles
    group_size: int
    kv_cache: bool
    """Whether it declares a KV cache that is quantized with stored scales."""

    def precision(self, layer: str) -> Precision:
        """Leaving exclusions aside."""

    def excludes(self, layer: str) -> bool:
        """Whether the configuration plainly means to leave this name unquantized."""

    def catches(self, layer: str) -> bool:
        """Whether vLLM would take the layer for excluded, meant or not."""


class _Arguments(BaseModel):
    num_bits: int | None = None
    type: str | None = None
    group_size: int | None = None
    strategy: str | None = None


class _Group(BaseModel):
    targets: list[str] | None = None
    weights: _Arguments | None = None
    input_activations: _Arguments | None = None
    format: str | None = None


class _Entry(BaseModel):
    quant_algo: str | None = None


class _Settings(_Entry):
    format: str | None = None
    group_size: int | None = None
    ignore: list[str] | None = None
    exclude_modules: list[str] | None = None
    config_groups: dict[str, _Group | list[str]] | None = None
    quantized_layers: dict[str, _Entry] | None = None
    kv_cache_quant_algo: Any = None
    kv_cache_scheme: Any = None

    @property
    def kv_cache(self) -> bool:
        scheme = self.kv_cache_scheme or self.kv_cache_quant_algo
        return not scheme.get("dynamic") if isinstance(scheme, dict) else str(scheme).lower() != "none"

    @property
    def weights_only(self) -> bool:
        return bool(self.groups) and not any(group.input_activations for group in self.groups)

    @property
    def groups(self) -> list[_Group]:
        return [group for group in (self.config_groups or {}).values() if isinstance(group, _Group)]


class _ModelOpt:
    roles = MODELOPT

    def __init__(self, settings: _Settings, excluded: list[str]) -> None:
        algorithm = (settings.quant_algo or "").upper()
        self.format = "modelopt-mixed" if algorithm == "MIXED_PRECISION" else "modelopt-nvfp4"
        self.group_size = settings.group_size or 16
        self._default = Precision.UNLISTED if algorithm == "MIXED_PRECISION" else _precision_of(algorithm)
        self.kv_cache = settings.kv_cache
        if settings.weights_only and self._default is Precision.W4A4:
            self._default = Precision.W4A16
        listed = settings.quantized_layers if algorithm == "MIXED_PRECISION" else None
        self._listed = {name: _precision_of(entry.quant_algo) for name, entry in (listed or {}).items()}
        self._listed = {names.module(name): each for name, each in self._listed.items()} | self._listed
        self._excluded = set(excluded)
        self._globs = _any_of(fnmatch.translate(name) for name in excluded if set(name) & set("*?["))
        self._caught: dict[str, bool] = {}

    def precision(self, layer: str) -> Precision:
        if not self._listed:
            return self._default
        return next((self._listed[n] for n in names.spellings(layer) if n in self._listed), self._default)

    def excludes(self, layer: str) -> bool:
        parts = layer.split(".")[:32]
        spans = (".".join(parts[i:j]) for i in range(len(parts)) for j in range(i + 1, len(parts) + 1))
        return not self._excluded.isdisjoint(spans) or bool(self._globs.match(layer))

    def catches(self, layer: str) -> bool:
        module = names.fused(names.module(layer))
        if module not in self._caught:
            self._caught[module] = self.excludes(module) or any(name in module for name in self._excluded)
        return (
            self._caught[module]
            or layer in self._excluded
            or (names.module(layer) == layer and self.excludes(layer))
        )


class _CompressedTensors:
    roles = COMPRESSED_TENSORS
    group_size = 16

    def __init__(self, settings: _Settings) -> None:
        self._groups = [(_Names(g.targets or []), _precision_in(g, settings.format)) for g in settings.groups]
        mixed = any(precision is Precision.OTHER for _, precision in self._groups)
        self.format = "compressed-tensors-mixed" if mixed else "compressed-tensors-nvfp4"
        self.kv_cache = settings.kv_cache
        self._ignored = _Names(settings.ignore or [])

    def precision(self, layer: str) -> Precision:
        # A target that is a class, not a name, applies last. The head is not of that class in vLLM.
        by_class = [] if names.leaf(layer) == "lm_head" else ["Linear"]
        for name in (*names.spellings(layer), *by_class):
            for targets, precision in self._groups:
                if name in targets:
                    return precision
        return Precision.UNLISTED

    def excludes(self, layer: str) -> bool:
        return layer in self._ignored

    catches = excludes


class _Names:
    """Exact names, and regular expressions after `re:`."""

    def __init__(self, entries: list[str]) -> None:
        self._exact = set(entries)
        self._patterns = [re.compile(entry[3:]) for entry in entries if entry.startswith("re:")]

    def __contains__(self, name: str) -> bool:
        return name in self._exact or any(pattern.match(name) for pattern in self._patterns)


def read_scheme(folder: Path, config: dict[str, Any], findings: Findings) -> Scheme | str | None:
    """The NVFP4 scheme, or the name of another kind of quantization, or None when none is declared."""
    origin, declared = _declaration(folder, config, findings)
    if not declared:
        return None
    method = str(declared.get("quant_method") or "").lower().replace("_", "-")
    nested = declared.get("quantization")
    modelopt = method.startswith("modelopt") or isinstance(nested, dict) or "quant_algo" in declared
    if not modelopt and method != "compressed-tensors":
        return method or "unknown"
    try:
        settings = _Settings.model_validate(nested if isinstance(nested, dict) else declared)
        if modelopt:
            return _modelopt(settings, origin, nested if isinstance(nested, dict) else None, findings)
        if any(_precision_in(group, settings.format) in NVFP4 for group in settings.groups):
            return _CompressedTensors(settings)
    except ValidationError as error:
        first = error.errors()[0]
        findings.problem(origin, f"`{'.'.join(map(str, first['loc']))}` is wrong: {first['msg']}.")
        return "unknown"
    except re.error as error:
        findings.problem(origin, f"`re:{error.pattern!s}` is not a regular expression: {error.msg}.")
        return "unknown"
    return f"compressed-tensors {settings.format or ''}".strip()


def _declaration(folder: Path, config: dict[str, Any], findings: Findings) -> tuple[str, dict[str, Any]]:
    text = config.get("text_config")
    for holder in (config, text if isinstance(text, dict) else {}):
        for key in ("quantization_config", "compression_config"):
            if isinstance(declared := holder.get(key), dict) and declared:
                return "config.json", declared
    return _LEGACY, read_object(folder / _LEGACY, findings)


def _modelopt(
    settings: _Settings, origin: str, nested: dict[str, Any] | None, findings: Findings
) -> Scheme | str:
    algorithm = (settings.quant_algo or "").upper()
    if algorithm == "MIXED_PRECISION":
        if not settings.quantized_layers:
            findings.problem(origin, "MIXED_PRECISION needs `quantized_layers`.")
            return "unknown"
        if not any(_precision_of(entry.quant_algo) in NVFP4 for entry in settings.quantized_layers.values()):
            return "modelopt mixed precision"
    elif _precision_of(algorithm) not in NVFP4:
        return f"modelopt {algorithm.lower()}".strip()
    if origin == _LEGACY and algorithm != "NVFP4":
        findings.problem(origin, f"vLLM takes {algorithm} only from `quantization_config` in config.json.")
    if algorithm == "NVFP4" and settings.weights_only:
        findings.warn(
            origin,
            "Is labelled NVFP4, but quantizes only weights. vLLM 0.29.0 notices, but releases such as 0.25.1 "
            "use input scales that were never stored, and serve garbage. The label for this is W4A16_NVFP4.",
        )
    if nested is not None and algorithm != "MIXED_PRECISION":
        for key in ("group_size", "kv_cache_quant_algo", "exclude_modules"):
            if key not in nested:
                findings.warn(origin, f"Has no `{key}`, which vLLM 0.29.0 insists on.")
    return _ModelOpt(settings, (settings.ignore if nested is None else settings.exclude_modules) or [])


def _precision_of(algorithm: str | None) -> Precision:
    known = {"NVFP4": Precision.W4A4, "W4A16_NVFP4": Precision.W4A16}
    return known.get((algorithm or "").upper(), Precision.OTHER)


def _precision_in(group: _Group, format: str | None) -> Precision:
    weights = group.weights or _Arguments()
    described = (weights.num_bits, weights.type, weights.group_size) == (4, "float", 16)
    if not described and (group.format or format) != "nvfp4-pack-quantized":
        return Precision.OTHER
    return Precision.W4A4 if group.input_activations else Precision.W4A16


def _any_of(patterns: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(patterns) or "(?!)")
