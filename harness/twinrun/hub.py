"""Download a checkpoint. This also runs on nodes, with whichever `huggingface_hub` an arm's image has."""

import re
import sys
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatch
from pathlib import Path

import huggingface_hub
from huggingface_hub import errors as hub_errors

from twinrun.checkpoints import CONFIGS
from twinrun.errors import BadInput, Unreachable

_DOWNLOADS_AT_ONCE = 8
# The client's own default is to wait for ever.
_LISTING_TIMEOUT_S = 30
_SHARD = re.compile(r"(.*)-\d+-of-(\d+)(\.\w+)")
_NEVER_SERVED = ("onnx/*", "original/*", "runs/*", "*.onnx", "*.h5", "*.msgpack", "*.ot", "*.tflite")
_OTHER_WEIGHTS = ("*.bin", "*.pth", "*.gguf")


def download(name: str, revision: str | None, say: Callable[[str], None]) -> Path:
    try:
        return _download(name, revision, say)
    except hub_errors.HFValidationError as error:
        raise BadInput(f"The checkpoint {name} is neither a folder nor a hub name.") from error
    except hub_errors.GatedRepoError as error:
        raise Unreachable(f"{name} is gated. Accept its terms on the hub, and set HF_TOKEN.") from error
    except hub_errors.RevisionNotFoundError as error:
        raise BadInput(f"The checkpoint {name} has no revision {revision}.") from error
    except hub_errors.HfHubHTTPError as error:
        if error.response.status_code in (401, 403, 404):
            raise BadInput(
                f"The checkpoint {name} is not a folder, and the hub does not offer it "
                f"(HTTP {error.response.status_code}). Check the name, or set HF_TOKEN if it is private."
            ) from error
        return _cached(name, revision, error, say)
    except _transport_errors() as error:
        return _cached(name, revision, error, say)


def _transport_errors() -> tuple[type[Exception], ...]:
    """The hub's client has moved from requests, whose errors are OSErrors, to httpx and on to httpx2."""
    clients = [sys.modules[name].HTTPError for name in ("httpx", "httpx2") if name in sys.modules]
    # Large files come through hf_xet, which raises RuntimeError.
    return OSError, RuntimeError, *clients


def _download(name: str, revision: str | None, say: Callable[[str], None]) -> Path:
    # File by file, since hub mirrors often lack the tree listing that `snapshot_download` needs.
    about = huggingface_hub.model_info(name, revision=revision, timeout=_LISTING_TIMEOUT_S)
    listed = [file.rfilename for file in about.siblings or []]
    config = next((file for file in CONFIGS if file in listed), None)
    if config is None:
        raise BadInput(f"{name} has no config.json, so it is not a checkpoint that vLLM can serve.")
    unwanted = _NEVER_SERVED + (_OTHER_WEIGHTS if any(f.endswith(".safetensors") for f in listed) else ())
    wanted = [file for file in listed if not any(fnmatch(file, pattern) for pattern in unwanted)]
    folder = Path(huggingface_hub.hf_hub_download(name, config, revision=revision)).parent
    if absent := [file for file in wanted if not (folder / file).exists()]:
        say(f"Downloading {name}")
        with ThreadPoolExecutor(_DOWNLOADS_AT_ONCE) as pool:
            list(
                pool.map(
                    lambda file: huggingface_hub.hf_hub_download(name, file, revision=folder.name), absent
                )
            )
    return folder


def _cached(name: str, revision: str | None, cause: Exception, say: Callable[[str], None]) -> Path:
    configs = (huggingface_hub.try_to_load_from_cache(name, file, revision=revision) for file in CONFIGS)
    folder = next((Path(config).parent for config in configs if isinstance(config, str)), None)
    if folder is None or not _has_its_weights(folder):
        reason = str(cause).partition("\n")[0]
        raise Unreachable(f"Cannot download {name}: {reason}. Try again, or give a folder.") from cause
    say(f"The hub did not answer, so the cached copy of {name} is used")
    return folder


def _has_its_weights(folder: Path) -> bool:
    """The cache shows each file as it arrives, so a download that broke off leaves some of the shards."""
    names = [path.name for path in folder.iterdir() if path.suffix in (".safetensors", ".bin")]
    shards = Counter(match.groups() for match in map(_SHARD.fullmatch, names) if match)
    return bool(names) and all(count >= int(total) for (_, total, _), count in shards.items())
