"""Download a checkpoint. This also runs on nodes, with whichever `huggingface_hub` an arm's image has."""

import re
import secrets
import sys
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path
from typing import Literal

import huggingface_hub
from huggingface_hub import errors as hub_errors

from twinrun.checkpoints.folders import CONFIGS, Checkpoint, config_of
from twinrun.errors import BadInput, Unreachable

Part = Literal["checkpoint", "weights", "documents"]
"""What is wanted of a repository. Only a checkpoint must have a config, and documents are all but weights."""

_DOWNLOADS_AT_ONCE = 8
# The client's own default is to wait for ever.
_LISTING_TIMEOUT_S = 30
_COMMIT = re.compile(r"[0-9a-f]{40}")
_SHARD = re.compile(r"(.*)-\d+-of-(\d+)(\.\w+)")
# A speech model keeps its codec or its tokenizer as `.pth` or `.onnx`, so only exports of the model are left.
_NEVER_SERVED = ("onnx/*", "original/*", "runs/*", "*model*.onnx", "*.h5", "*.msgpack", "*.ot", "*.tflite")
_OTHER_WEIGHTS = ("*.bin", "consolidated*.pth", "*.gguf")
_ALL_WEIGHTS = ("*.safetensors", "*.bin", "*.pt", "*.pth", "*.gguf", "*.onnx*", "*.ckpt", "*.nemo")
_LANDMARKS = (*CONFIGS, "adapter_config.json", "tokenizer_config.json", "tokenizer.json", "README.md")


def download(name: str, revision: str | None, say: Callable[[str], None]) -> Path:
    return fetch(name, revision, say).folder


def fetch(
    name: str, revision: str | None, say: Callable[[str], None], part: Part = "checkpoint"
) -> Checkpoint:
    about = None
    try:
        about = huggingface_hub.model_info(name, revision=revision, timeout=_LISTING_TIMEOUT_S)
        folder = _download(name, revision, about, part, say)
        return Checkpoint(folder, folder.name, config=config_of(folder))
    except hub_errors.HFValidationError as error:
        raise BadInput(f"The checkpoint {name} is neither a folder nor a hub name.") from error
    except hub_errors.GatedRepoError as error:
        raise Unreachable(f"{name} is gated. Accept its terms on the hub, and set HF_TOKEN.") from error
    except hub_errors.RevisionNotFoundError as error:
        raise BadInput(f"The checkpoint {name} has no revision {revision}.") from error
    except _transport_errors() as error:
        status = getattr(getattr(error, "response", None), "status_code", None)
        if status in (401, 403, 404):
            raise BadInput(
                f"The checkpoint {name} is not a folder, and the hub does not offer it "
                f"(HTTP {status}). Check the name, or set HF_TOKEN if it is private."
            ) from error
        # Once the hub has named a commit, an earlier upload is known to be the wrong one.
        if about or not (cached := _cached(name, revision, part)):
            reason = str(error).partition("\n")[0]
            raise Unreachable(f"Cannot download {name}: {reason}. Try again, or give a folder.") from error
    why = "HF_HUB_OFFLINE is set" if huggingface_hub.constants.HF_HUB_OFFLINE else "The hub did not answer"
    note = f"{why}, so the cached copy of {name} is used, which is commit {cached.name[:12]}"
    note += "." if cached.name == revision else " and may be old."
    say(note)
    return Checkpoint(cached, cached.name, (note,), config_of(cached))


def _transport_errors() -> tuple[type[Exception], ...]:
    """The hub's client has moved from requests, whose errors are OSErrors, to httpx and on to httpx2."""
    clients = [sys.modules[name].HTTPError for name in ("httpx", "httpx2") if name in sys.modules]
    # Large files come through hf_xet, which raises RuntimeError.
    return hub_errors.HfHubHTTPError, OSError, RuntimeError, *clients


def _download(
    name: str, revision: str | None, about: huggingface_hub.ModelInfo, part: Part, say: Callable[[str], None]
) -> Path:
    # File by file, since hub mirrors often lack the tree listing that `snapshot_download` needs.
    wanted = _wanted([file.rfilename for file in about.siblings or []], part)
    first = next((file for file in (*CONFIGS, *wanted) if file in wanted), None)
    if first is None or (part == "checkpoint" and first not in CONFIGS):
        raise BadInput(f"{name} has no config.json, so it is not a checkpoint that vLLM can serve.")
    # Asked for a branch, the client answers a failed request with whatever the branch once was.
    commit = revision if _COMMIT.fullmatch(revision or "") else about.sha or revision
    folder = Path(huggingface_hub.hf_hub_download(name, first, revision=commit)).parents[first.count("/")]
    if absent := [file for file in wanted if not (folder / file).exists()]:
        say(f"Downloading {name}")
        with ThreadPoolExecutor(_DOWNLOADS_AT_ONCE) as pool:
            list(
                pool.map(
                    lambda file: huggingface_hub.hf_hub_download(name, file, revision=folder.name), absent
                )
            )
    _remember(revision or "main", folder)
    return folder


def _wanted(listed: list[str], part: Part) -> list[str]:
    unwanted: list[str] = [*_NEVER_SERVED]
    if part == "documents":
        unwanted += _ALL_WEIGHTS
    elif any(file.endswith(".safetensors") for file in listed):
        unwanted += _OTHER_WEIGHTS
    return [file for file in listed if not any(fnmatch(file, pattern) for pattern in unwanted)]


def _remember(revision: str, folder: Path) -> None:
    """Let the cache find the whole snapshot by its branch or tag, unless the cache is read-only."""
    ref = folder.parents[1] / "refs" / revision
    if revision == folder.name or ".." in revision or revision.startswith("/"):
        return
    with suppress(OSError):
        if not ref.is_file() or ref.read_text() != folder.name:
            ref.parent.mkdir(parents=True, exist_ok=True)
            written = ref.with_name(f".{secrets.token_hex(4)}")
            written.write_text(folder.name)
            written.replace(ref)


def _cached(name: str, revision: str | None, part: Part) -> Path | None:
    landmarks = CONFIGS if part == "checkpoint" else _LANDMARKS
    files = (huggingface_hub.try_to_load_from_cache(name, file, revision=revision) for file in landmarks)
    folder = next((Path(file).parent for file in files if isinstance(file, str)), None)
    return folder if folder and (part == "documents" or _has_its_weights(folder)) else None


def _has_its_weights(folder: Path) -> bool:
    """The cache shows each file as it arrives, so a download that broke off leaves some of the shards."""
    names = [path.name for path in folder.iterdir() if path.suffix in (".safetensors", ".bin", ".pt")]
    shards = Counter(match.groups() for match in map(_SHARD.fullmatch, names) if match)
    return bool(names) and all(count >= int(total) for (_, total, _), count in shards.items())
