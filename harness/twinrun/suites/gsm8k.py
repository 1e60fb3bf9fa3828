"""GSM8K's problems, from a folder or the hub."""

import json
from pathlib import Path

from twinrun.errors import BadInput, Unreachable
from twinrun.files.text import MIB, read_text, typed_path

REPOSITORY = "openai/gsm8k"
_HUB_FILES = {split: f"main/{split}-00000-of-00001.parquet" for split in ("train", "test")}
_HUB_TIMEOUT_S = 5.0
_MAX_BYTES = 64 * MIB
_FOLDER_HINT = "TWINRUN_GSM8K_DIR to a folder with GSM8K's train.jsonl and test.jsonl"

Problem = dict[str, str]
"""A `question`, and its worked `answer`, which ends in `#### ` and a number."""
Splits = dict[str, list[Problem]]


def gsm8k_available(gsm8k_dir: Path | None) -> bool:
    """A folder that was named but is wrong is an error, not a reason to ask something else."""
    try:
        load(gsm8k_dir)
    except Unreachable:
        return False
    return True


def load(folder: Path | None) -> Splits:
    return at_hand(folder) or _download()


def at_hand(folder: Path | None) -> Splits | None:
    """The problems, if they can be had without the network."""
    if folder is not None:
        return _read_folder(typed_path(folder))
    from huggingface_hub import try_to_load_from_cache

    paths = {
        split: try_to_load_from_cache(REPOSITORY, name, repo_type="dataset")
        for split, name in _HUB_FILES.items()
    }
    cached = {split: path for split, path in paths.items() if isinstance(path, str)}
    return _read_parquet(cached) if cached == paths else None


def _download() -> Splits:
    import httpx2
    import huggingface_hub as hub

    try:
        # A download retries for a long time before it admits that the hub is out of reach.
        url = hub.hf_hub_url(REPOSITORY, _HUB_FILES["test"], repo_type="dataset")
        hub.get_hf_file_metadata(url, timeout=_HUB_TIMEOUT_S)
        paths = {
            split: hub.hf_hub_download(REPOSITORY, name, repo_type="dataset")
            for split, name in _HUB_FILES.items()
        }
    # hf_xet raises RuntimeError.
    except (OSError, RuntimeError, httpx2.HTTPError) as error:
        reason = str(error).strip().partition("\n")[0].rstrip(".")
        raise Unreachable(f"Cannot download GSM8K from the hub: {reason}. Set {_FOLDER_HINT}.") from error
    return _read_parquet(paths)


def _read_parquet(paths: dict[str, str]) -> Splits:
    import pyarrow.parquet

    try:
        return {
            split: pyarrow.parquet.read_table(path, columns=["question", "answer"]).to_pylist()
            for split, path in paths.items()
        }
    except (OSError, ValueError) as error:
        raise Unreachable(
            f"The hub's copy of GSM8K in {Path(paths['test']).parent} cannot be read. "
            f"Delete it, or set {_FOLDER_HINT}."
        ) from error


def _read_folder(folder: Path) -> Splits:
    paths = {split: folder / f"{split}.jsonl" for split in _HUB_FILES}
    for path in paths.values():
        if not path.is_file():
            raise BadInput(f"There is no file {path}. Set {_FOLDER_HINT}.")
    return {split: read_problems(path) for split, path in paths.items()}


def read_problems(path: Path) -> list[Problem]:
    # Not `splitlines`: JSON strings may hold U+2028, and GSM8K's do.
    lines = enumerate(read_text(path, limit=_MAX_BYTES).split("\n"), 1)
    problems = [_problem(line, f"{path}, line {number}") for number, line in lines if line.strip()]
    if not problems:
        raise BadInput(f"{path} holds no problems. Set {_FOLDER_HINT}.")
    return problems


def _problem(line: str, place: str) -> Problem:
    try:
        row = json.loads(line)
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{place} is not JSON. The file needs one whole problem a line.") from error
    match row:
        case {"question": str(question), "answer": str(answer)} if question.strip() and "#### " in answer:
            return {"question": question, "answer": answer}
    raise BadInput(f"{place} needs a `question`, and an `answer` that ends in `#### ` and a number.")
