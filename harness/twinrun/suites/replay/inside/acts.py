"""One rank's part in going through all the shapes once: recording, comparing, or only jittering."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from . import measures, rows, tapes
from .eager import uncompiled
from .orders import Order
from .places import Places
from .tapes import Seen, Tape
from .taps import Tap, Taps, Tree

_MOST_ROWS, _FEWEST_ROWS = 16, 1


class Act:
    def __init__(self, order: Order, worker: Any, places: Places) -> None:
        self.order, self._runner, self._places = order, worker.model_runner, places
        self._tree = Tree(worker.get_model())
        self._number, self._trouble = 0, ""
        kinds = {"record": Recorder, "nudge": Comparer, "compare": Comparer, "jitter": Jitterer}
        self._player: Player = kinds[order.act](order, worker, self._tree)

    def turn_to(self, order: Order) -> None:
        self.order, self._number = order, 0

    @contextmanager
    def step(self, sizes: list[int]) -> Iterator[None]:
        step, self._number = Step(self.order, self._number, sizes), self._number + 1
        if self._trouble or not self._player.begin(step):
            yield
            return
        taps = Taps(self._tree, self._places.modules, sizes, self._player.see)
        self._trouble = f"the step {step.name} did not end"
        with uncompiled(self._runner, self._tree.names), taps.set():
            yield
        if taps.error:
            raise taps.error
        with torch.inference_mode():
            self._player.end(
                step, [sorted(sizes), None if taps.token_ids is None else taps.token_ids.tolist()]
            )
        self._trouble = ""

    def report(self) -> dict[str, Any]:
        rows.forget()
        ran = [[*mark, sorted(modules)] for mark, modules in self._places.by_mark.items()]
        if self._trouble:
            # What has been compared so far can still show a fault.
            found = self._player.report() if isinstance(self._player, Comparer) else {}
            return {**found, "trouble": self._trouble}
        return {"idle": self._tree.idle(), "ran": ran, **self._player.report()}


class Step:
    def __init__(self, order: Order, number: int, sizes: list[int]) -> None:
        self.number, self.left, self.shape = number, max(order.steps_left - number, 2), order.shape
        decoded = sizes.count(1) if number else 0
        self.name = f"{order.shape}/{sum(sizes) - decoded}/{decoded}"
        """The shape, and how many tokens are read and decoded."""

    def file(self, recording: Path, rank: int) -> Path:
        return recording / f"rank-{rank}-{self.shape}-{self.number}.safetensors"


class Player:
    def __init__(self, order: Order, worker: Any, tree: Tree) -> None:
        self._tree, self._rank = tree, worker.rank
        self._device = worker.device or torch.device("cpu")
        self._ranks = worker.vllm_config.parallel_config.world_size
        self._order, self._seen = order, list[Seen]()

    def begin(self, step: Step) -> bool:
        """Whether to take part in the step."""
        self._seen = []
        return True

    def see(self, tap: Tap, tensor: Any, first: bool) -> None:
        raise NotImplementedError

    def end(self, step: Step, asked: list[Any]) -> None:
        pass

    def report(self) -> dict[str, Any]:
        return {}

    def _take(self, tap: Tap, tensor: Any, count: int) -> Seen:
        sketch = rows.sketch(tensor, self._are_logits(tap)) if tensor.shape[0] > count else None
        return Seen(tap, rows.kept(tensor, count), sketch)

    def _are_logits(self, tap: Tap) -> bool:
        return tap.side == "out" and type(self._tree.by_name[tap.module]).__name__.endswith("LogitsProcessor")


class Jitterer(Player):
    """One rounding step in the first module makes all later ones round otherwise."""

    def see(self, tap: Tap, tensor: Any, first: bool) -> None:
        if tap.side == "out" and not self._seen:
            self._seen.append(Seen(tap, None, None))
            rows.nudge(tensor)


class Recorder(Player):
    def __init__(self, order: Order, worker: Any, tree: Tree) -> None:
        super().__init__(order, worker, tree)
        self._folder = tapes.recordings(order.shelf) / order.recording
        self._room, self._a_row, self._count = order.cap // self._ranks, 0, _FEWEST_ROWS

    def begin(self, step: Step) -> bool:
        if self._a_row:
            self._count = max(_FEWEST_ROWS, min(_MOST_ROWS, self._room // step.left // self._a_row))
        return super().begin(step)

    def see(self, tap: Tap, tensor: Any, first: bool) -> None:
        self._seen.append(seen := self._take(tap, tensor, self._count))
        if seen.sketch is not None:
            rows.overwrite(tensor, seen.kept)

    def end(self, step: Step, asked: list[Any]) -> None:
        file, seen, self._seen = step.file(self._folder, self._rank), self._seen, []
        self._a_row = tapes.write(file, asked, seen)
        self._room -= file.stat().st_size
        if self._room < 0:
            file.unlink()
            raise MemoryError(f"the recording would take more than {self._order.cap >> 20} MiB")

    def report(self) -> dict[str, Any]:
        tapes.finish(self._folder, self._rank)
        return {"bytes": self._order.cap // self._ranks - self._room}


class Comparer(Player):
    """With `nudge`, each module's first input is also moved by a rounding step, to measure its noise."""

    def __init__(self, order: Order, worker: Any, tree: Tree) -> None:
        super().__init__(order, worker, tree)
        self._folder = tapes.finished(tapes.recordings(order.shelf) / order.recording, self._ranks)
        self._tallies: defaultdict[Tap, measures.Tally] = defaultdict(measures.Tally)
        self._unshared: dict[str, None] = {}
        self._astray: list[str] = []
        """The shapes in which the arms did not have the same batches or tokens."""
        self._tape: Tape
        self._next, self._whole = 0, True
        self._behind_a_gap: tuple[str, str] | None = None

    def begin(self, step: Step) -> bool:
        if self._folder is None or step.shape in self._astray:
            return False
        if not (file := step.file(self._folder, self._rank)).exists():
            self._astray.append(step.shape)
            return False
        self._tape, self._next, self._behind_a_gap = Tape(file, self._device), 0, None
        sketched = any(sketch is not None for _, _, sketch in self._tape.by_tap.values())
        self._whole = (self._whole or not step.number) and not sketched
        return super().begin(step)

    def see(self, tap: Tap, tensor: Any, first: bool) -> None:
        place, stocks, sketch = self._tape.by_tap.get(tap, (0, None, None))
        shape = None if stocks is None else ((stocks if sketch is None else sketch).shape[0], stocks.shape[1])
        if tensor.shape != shape:
            if shape is None or tensor.numel() != math.prod(shape):
                return self._unshared.setdefault(tap.module)
            tensor = tensor.view(shape) if tensor.is_contiguous() else tensor
        if place != self._next:
            self._behind_a_gap = tap[:2]
        self._next = place + 1
        # Stock overwrote rows at a boundary that this arm lacks, so the next one saw other inputs.
        if self._whole or tap[:2] != self._behind_a_gap:
            self._seen.append(self._take(tap, tensor, stocks.shape[0]))
        rows.overwrite(tensor, stocks)
        if first and tap.side == "in" and self._order.act == "nudge":
            rows.nudge(tensor)
        return None

    def end(self, step: Step, asked: list[Any]) -> None:
        seen, tape, self._seen = self._seen, self._tape, []
        del self._tape
        if asked != tape.asked:
            return self._astray.append(step.shape)
        met = {each.tap for each in seen}
        self._unshared.update((tap.module, None) for tap in tape.by_tap if tap not in met)
        return self._measure(step, seen, tape)

    def _measure(self, step: Step, seen: list[Seen], tape: Tape) -> None:
        tallies = [self._tallies[each.tap._replace(call=0)] for each in seen]
        found = torch.zeros(len(seen), 1 + len(measures.NAMES), device=self._device, dtype=torch.float32)
        stocks = [tape.by_tap[each.tap] for each in seen]

        def kind(at: int) -> tuple[bool, Any]:
            return self._are_logits(seen[at].tap), stocks[at][1].dtype

        for places in tapes.alike([each.kept for each in seen], kind):
            theirs = torch.stack([stocks[at][1] for at in places]).float()
            own = torch.stack([seen[at].kept for at in places]).float()
            if kind(places[0])[0]:
                theirs, own = rows.centred(theirs), rows.centred(own)
            found[places, 0] = measures.log_norms(theirs)
            if not torch.equal(theirs, own):
                found[places, 1:], channels = measures.of_kept(theirs, own)
                for at, sums in zip(places, channels):
                    tallies[at].add_channels(sums)
        for places in tapes.alike([each.sketch for each in seen]):
            theirs = torch.stack([stocks[at][2] for at in places])
            sketched = measures.of_sketches(theirs, torch.stack([seen[at].sketch for at in places]))
            found[places, -2:] = torch.maximum(found[places, -2:], sketched)
        for tally, each, measured in zip(tallies, seen, found.tolist()):
            tally.add(step.name, each.kept.shape[0], measured)

    def report(self) -> dict[str, Any]:
        if self._folder is None:
            return {"unrecorded": True}
        tensors = [
            [self._tree.author(tap), f"{tap.module} {tap.side}{tap.slot}", tally.summary()]
            for tap, tally in self._tallies.items()
        ]
        norms = [[name, tally.norm()] for (_, name, _), tally in zip(tensors, self._tallies.values())]
        return {"tensors": tensors, "norms": norms, "unshared": list(self._unshared), "astray": self._astray}
