"""Shows each tensor that crosses a module's boundary, as one row for each token or request."""

from __future__ import annotations

import functools
import inspect
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import torch

_FLOATS = (torch.bfloat16, torch.float16, torch.float32)
_HOLDERS = (torch.nn.ModuleList, torch.nn.ModuleDict, torch.nn.Sequential)


class Tap(NamedTuple):
    module: str
    side: str
    """`in` or `out`."""
    slot: str
    """The argument's name, or the place among the results."""
    call: int


class Tree:
    """A model's modules. One that is shared, as rotary embeddings are, has a name in each of its places."""

    def __init__(self, model: Any) -> None:
        self.by_name = dict(model.named_modules(remove_duplicate=False))
        self.names: defaultdict[Any, list[str]] = defaultdict(list)
        for name, module in self.by_name.items():
            self.names[module].append(name)
        held = (
            [*vars(m).values(), *m.parameters(recurse=False), *m.buffers(recurse=False)] for m in self.names
        )
        self.lasting = {_storage(tensor) for each in held for _, tensor in _tensors(each)}
        self.used: set[str] = set()

    def author(self, tap: Tap) -> str:
        """The module whose code made this tensor. An input is the caller's work."""
        name = tap.module
        if tap.side == "in":
            name = name.rpartition(".")[0]
            while name and isinstance(self.by_name[name], _HOLDERS):
                name = name.rpartition(".")[0]
        return name

    def idle(self) -> list[str]:
        """The modules with weights that took no part, such as an image encoder."""

        def took_part(name: str) -> bool:
            parts = name.split(".")
            # Within a layer, a module may use the weights of its children without calling them.
            layer = next((at for at, part in enumerate(parts) if part.isdigit()), len(parts) - 1)
            return any(".".join(parts[: at + 1]) in self.used for at in range(layer, len(parts)))

        weighty = (
            names for m, names in self.names.items() if next(m.parameters(recurse=False), None) is not None
        )
        return [names[0] for names in weighty if not any(map(took_part, names))]


class Taps:
    """For one step. `see` may overwrite the rows that it is shown."""

    def __init__(
        self, tree: Tree, stack: list[str], sizes: list[int], see: Callable[[Tap, Any, bool], None]
    ) -> None:
        self._tree, self._stack, self._see = tree, stack, see
        self._tokens, self._requests = sum(sizes), len(sizes)
        self._calls: Counter[str] = Counter()
        self.token_ids: Any = None
        self.error: Exception | None = None

    @contextmanager
    def set(self) -> Iterator[None]:
        with ExitStack() as stack:
            stack.callback(self._stack.clear)
            for module in self._tree.names:
                stack.enter_context(module.register_forward_pre_hook(self._entering, with_kwargs=True))
                stack.enter_context(module.register_forward_hook(self._leaving, always_call=True))
            yield

    def _entering(self, module: Any, args: tuple[Any, ...], options: dict[str, Any]) -> None:
        names, within = self._tree.names[module], f"{self._stack[-1]}." if self._stack else ""
        name = next((name for name in names if name.startswith(within)), names[0])
        self._stack.append(name)
        self._calls[name] += 1
        self._tree.used.add(name)
        given = {**dict(zip(_parameters(module.__class__), args)), **options}
        for value in given.values():
            if isinstance(value, torch.nn.Module):
                self._tree.used.update(self._tree.names.get(value, ()))
        # A buffer that is handed in to be filled holds nothing yet.
        self._show(name, "in", {key: value for key, value in given.items() if not key.startswith("out")})

    def _leaving(self, module: Any, args: tuple[Any, ...], result: Any) -> None:
        self._show(self._stack.pop(), "out", result)

    def _show(self, name: str, side: str, value: Any) -> None:
        if self.error:
            return
        try:
            first = True
            for slot, tensor in _tensors(value):
                if (rows := self._rows(tensor)) is not None:
                    self._see(Tap(name, side, slot, self._calls[name]), rows, first)
                    first = False
                elif self.token_ids is None and tensor.shape == (self._tokens,) and slot != ".positions":
                    self.token_ids = tensor.clone()
        except Exception as error:
            self.error = error

    def _rows(self, tensor: Any) -> Any:
        shape = tensor.shape
        if tensor.dtype not in _FLOATS or len(shape) < 2 or 0 in shape or 0 in tensor.stride():
            return None
        if _storage(tensor) in self._tree.lasting:
            return None
        if len(shape) > 2 and shape[:2] == (1, self._tokens):
            return tensor[0]
        if shape[0] in (self._tokens, self._requests):
            return tensor
        return None if shape[0] % self._tokens else tensor.unflatten(0, (self._tokens, -1))


@functools.cache
def _parameters(kind: Any) -> list[str]:
    """A name for each place. vLLM's custom ops take `*args`, and name them in `forward_native`."""
    forward = getattr(kind, "forward_native", kind.forward)
    parameters = list(inspect.signature(forward).parameters.values())[1:]
    named = [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
    return [*named, *map(str, range(len(named), 32))]


def _tensors(value: Any, slot: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, torch.Tensor):
        yield slot or ".0", value
    elif isinstance(value, (tuple, list, dict)):
        for key, each in value.items() if isinstance(value, dict) else enumerate(value):
            if isinstance(each, (torch.Tensor, tuple, list)):
                yield from _tensors(each, f"{slot}.{key}")


def _storage(tensor: Any) -> int | None:
    return int(tensor.untyped_storage().data_ptr()) if tensor.layout == torch.strided else None
