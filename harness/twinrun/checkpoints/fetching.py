"""Turn a hub name or a folder into files on this machine."""

from collections.abc import Callable

from twinrun.checkpoints.folders import Checkpoint, checkpoint_folder, config_of, fingerprint, is_folder_name
from twinrun.errors import BadInput


def fetch_checkpoint(name: str, revision: str | None, say: Callable[[str], None]) -> Checkpoint:
    if is_folder_name(name):
        if revision:
            raise BadInput(f"{name} is a folder, so it has no revision {revision}.")
        folder = checkpoint_folder(name)
        return Checkpoint(folder, fingerprint(folder), config=config_of(folder))
    # The hub's client is slow to import.
    from twinrun.checkpoints import hub

    return hub.fetch(name, revision, say)
