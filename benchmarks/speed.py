"""What a verdict costs, beside starting two servers and running `lm_eval` against each.

Run it with `python -m benchmarks.speed FOLDER` on an idle machine. Each round is kept in FOLDER, so that an
interrupted run goes on where it stopped. It exits 1 if a goal is missed. docs/benchmarks.md has the figures.
"""

import argparse
import secrets
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from statistics import median

from benchmarks import by_hand, overhead, timing
from benchmarks.overhead import Figure
from twinrun.checkpoints.local import local_checkpoint
from twinrun.patches import apply_patch, read_patch
from twinrun.records.results import RunResult
from twinrun.runtimes.docker.images import remove_image
from twinrun.runtimes.docker.nodes import LOCAL
from twinrun.runtimes.docker.runtime import DockerRuntime
from twinrun_service.settings import load_settings

IMAGE, CHECKPOINT = "local:vllm-0.29.0", "local:smollm2-135m-nvfp4"
ARGS = ("--enforce-eager", "--max-model-len", "2048")
GOALS = {"a first run": 1.05, "a further fix, stock reused": 0.55, "the same with fixed shots": 0.4}
_HARMLESS = Path(__file__).parent / "planted" / "harmless" / "same-bits.yaml"
_PATCHED_IMAGE_S = 5


class Race:
    def __init__(
        self, folder: Path, gsm8k_dir: Path, runtime: DockerRuntime, questions: int, concurrency: int
    ):
        self._folder, self._gsm8k_dir, self._runtime = folder, gsm8k_dir, runtime
        self._questions, self._concurrency = questions, concurrency
        self._checkpoint = local_checkpoint(CHECKPOINT, load_settings().cache, _say)
        self._stock = runtime.stock(IMAGE, read_patch([_HARMLESS]).paths, [])

    def round(self, number: int) -> dict[str, float]:
        """Seconds. Who goes first changes each round, in case the machine drifts."""
        first, further, fixed = GOALS
        works: dict[str, Callable[[], float]] = {
            first: lambda: self._twinrun("--fresh", reused=False),
            further: lambda: self._twinrun(reused=True),
            fixed: self._with_fixed_shots,
        }
        works = {"by hand": self._by_hand, **works} if number % 2 else {**works, "by hand": self._by_hand}
        return {name: self._kept(f"{number} {name}", work) for name, work in works.items()}

    def patched_image_s(self) -> float:
        began = time.monotonic()
        image = self._patched_image()
        seconds = time.monotonic() - began
        remove_image(LOCAL, image)
        return seconds

    def _by_hand(self) -> float:
        """Its patched image is there already, and twinrun has to build its own."""
        images = str(self._stock.digest), self._patched_image()
        began = time.monotonic()
        for image in images:
            with by_hand.served(image, self._checkpoint, ARGS) as url:
                asked = by_hand.lm_eval(
                    url, self._gsm8k_dir, self._folder, concurrency=self._concurrency, limit=self._questions
                )
            if asked != self._questions:
                sys.exit(f"lm_eval asked {asked} questions.")
        seconds = time.monotonic() - began
        remove_image(LOCAL, images[1])
        return seconds

    def _with_fixed_shots(self) -> float:
        self._kept("stock with fixed shots", lambda: self._twinrun("--fixed-shots", reused=False))
        return self._twinrun("--fixed-shots", reused=True)

    def _twinrun(self, *options: str, reused: bool) -> float:
        cost = timing.twinrun(
            *(
                "run",
                "--image",
                IMAGE,
                "--patch",
                self._new_patch(),
                "--model",
                CHECKPOINT,
                "--suite",
                "gsm8k",
            ),
            *("--limit", self._questions, "--concurrency", self._concurrency, "--max-passes", 1, "--json"),
            *(*options, "--", *ARGS),
            TWINRUN_HOME=self._folder / "home",
            TWINRUN_REQUEST_TIMEOUT=3600,
        )
        run = RunResult.model_validate_json(cost.out)
        [target] = run.targets
        remove_image(LOCAL, str(target.arms.after.image_digest))
        # A run that stopped early would look quick.
        if [delta.n for delta in target.deltas[:1]] != [self._questions]:
            sys.exit(f"The run {run.id} did not ask every question: {target.reason}")
        if (target.arms.before.starts, target.arms.after.starts) != (int(not reused), 1):
            sys.exit(f"The run {run.id} did not start the arms that it should have.")
        _say(f"{run.id}: {run.time}")
        return cost.wall_s

    def _patched_image(self) -> str:
        changes = apply_patch(read_patch([self._new_patch()]), self._stock.files).changes
        return str(self._runtime.patched(self._stock, {c.path: c.after for c in changes}).digest)

    def _new_patch(self) -> Path:
        """One that changes no bit of any answer, and that no image has yet."""
        file = self._folder / "patch.yaml"
        file.write_text(f"{_HARMLESS.read_text().rstrip()} + 0 * {secrets.randbits(48)}\n")
        return file

    def _kept(self, name: str, work: Callable[[], float]) -> float:
        file = self._folder / f"{name.replace(',', '').replace(' ', '-')}.seconds"
        if not file.exists():
            _say(name)
            file.write_text(str(work()))
        return float(file.read_text())


def on_real_vllm(
    folder: Path, gsm8k_dir: Path, rounds: int, questions: int, concurrency: int
) -> Iterator[Figure]:
    folder = folder / f"{questions}-questions-{concurrency}-at-once"
    folder.mkdir(parents=True, exist_ok=True)
    with closing(DockerRuntime("benchmark", load_settings().cache, _say)) as runtime:
        race = Race(folder, gsm8k_dir, runtime, questions, concurrency)
        built = [race.patched_image_s() for _ in range(3)]
        yield Figure("a patched image from a cached base, s", median(built), _PATCHED_IMAGE_S, _listed(built))
        timed = [race.round(number) for number in range(1, rounds + 1)]
    for name, goal in GOALS.items():
        ratios = [each[name] / each["by hand"] for each in timed]
        pairs = ", ".join(f"{each[name]:.0f} / {each['by hand']:.0f} s" for each in timed)
        yield Figure(f"{name}, against by hand", median(ratios), goal, pairs)


def _listed(values: list[float]) -> str:
    return ", ".join(f"{value:.2f}" for value in values)


def _say(message: str) -> None:
    print(time.strftime("%H:%M:%S"), message, file=sys.stderr, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", choices=["vllm", "overhead"], help="the part on real vLLM, or the rest")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--questions", type=int, default=256)
    parser.add_argument("--concurrency", type=int, default=64, help="on real vLLM, for both tools")
    args = parser.parse_args()
    if (gsm8k_dir := load_settings().gsm8k_dir) is None:
        sys.exit("Set TWINRUN_GSM8K_DIR, so that both tools read the same files.")
    folder, figures = args.folder.absolute(), list[Figure]()
    if args.only != "vllm":
        figures += overhead.figures(folder, gsm8k_dir, args.rounds)
    if args.only != "overhead":
        figures += on_real_vllm(folder, gsm8k_dir, args.rounds, args.questions, args.concurrency)
    print("| Measure | Result | At most | From |\n| --- | --- | --- | --- |")
    for figure in figures:
        print(f"| {figure.name} | {figure.value:.3g} | {figure.goal:g} | {figure.parts} |")
    sys.exit(int(any(figure.value > figure.goal for figure in figures)))


if __name__ == "__main__":
    main()
