"""Small NVFP4 checkpoints, made from public models."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from safetensors import SafetensorError

from twinrun.checkpoints.fetching import fetch_checkpoint
from twinrun.errors import NodeFault
from twinrun.local import PREFIX, granite, miniatures, nvfp4, qwen3_5, qwen3_omni, smollm2
from twinrun.local.cache import Say, built, look_up, recipe_hash


@dataclass(frozen=True)
class _Recipe:
    source: str
    revision: str
    build: Callable[[Path, Path], None]
    """Given the source's folder and an empty one."""


_135M = ("HuggingFaceTB/SmolLM2-135M-Instruct", "12fd25f77366fa6b3b4b768ec3050bf629380bac")
_360M = ("HuggingFaceTB/SmolLM2-360M-Instruct", "a10cc1512eabd3dde888204e902eca88bddb4951")
_1700M = ("HuggingFaceTB/SmolLM2-1.7B-Instruct", "31b70e2e869a7173562077fd711b654946d38674")
_GRANITE = ("ibm-granite/granite-3.1-1b-a400m-instruct", "0da7a48b0276d500ce5922fd2b33944091fc6c09")
_RECIPES = {
    f"{PREFIX}smollm2-135m-nvfp4": _Recipe(*_135M, smollm2.build),
    f"{PREFIX}smollm2-360m-nvfp4": _Recipe(*_360M, smollm2.build),
    f"{PREFIX}smollm2-1.7b-nvfp4": _Recipe(*_1700M, smollm2.build),
    f"{PREFIX}granite-1b-a400m-nvfp4": _Recipe(*_GRANITE, granite.build),
    f"{PREFIX}qwen3-5-mini-nvfp4": _Recipe(*_135M, qwen3_5.build),
    f"{PREFIX}qwen3-omni-mini-nvfp4": _Recipe(*_135M, qwen3_omni.build),
}


def find_recipe(name: str) -> _Recipe:
    return look_up(name, _RECIPES, "checkpoint")


def local_checkpoint(name: str, cache: Path, say: Say) -> Path:
    """A folder of plain files that any user, and so any container, can read."""
    recipe = find_recipe(name)

    def build(folder: Path) -> None:
        source = fetch_checkpoint(recipe.source, recipe.revision, say)
        say(f"Building {name} (once)")
        try:
            recipe.build(source.folder, folder)
        except SafetensorError as error:
            raise NodeFault(
                f"Cannot build {name}: {error}. Check that {cache} has room and {source.folder} is whole."
            ) from error
        folder.chmod(0o755)
        for path in folder.iterdir():
            path.chmod(0o644)

    code = [Path(inspect.getfile(part)).read_bytes() for part in (recipe.build, miniatures, nvfp4, smollm2)]
    key = f"{name.removeprefix(PREFIX)}-{recipe_hash(recipe.source, recipe.revision, code)}"
    return built(cache / "checkpoints" / key, build, say)
