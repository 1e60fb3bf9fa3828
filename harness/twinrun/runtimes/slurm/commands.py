"""Run Slurm's own programs. Their arguments never pass through a shell."""

import subprocess
from collections.abc import Sequence

from twinrun.errors import NodeFault
from twinrun.runtimes import variables

ANSWER_TIMEOUT_S = 120

_KEPT = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS")


def foreign() -> list[str]:
    """The variables that would change a step or a listing, such as those of a job in which twinrun runs."""
    prefixes = ("SLURM_", "SRUN_", "SQUEUE_", "SINFO_", "SCANCEL_")
    return [name for name in variables.inherited() if name.startswith(prefixes) and name not in _KEPT]


def attempt(words: Sequence[str], given: str = "") -> subprocess.CompletedProcess[str]:
    dropped = foreign()
    env = {name: value for name, value in variables.inherited().items() if name not in dropped}
    try:
        return subprocess.run(
            words,
            input=given,
            env=env,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=ANSWER_TIMEOUT_S,
            # Ctrl-C must not end a submission before the job's id is known.
            start_new_session=True,
        )
    except FileNotFoundError as error:
        raise NodeFault(f"There is no `{words[0]}` here. Run twinrun on a login node of Slurm.") from error
    except subprocess.TimeoutExpired as error:
        raise NodeFault(f"Slurm does not answer `{words[0]}`.") from error


def output(words: Sequence[str], given: str = "") -> str:
    return checked(attempt(words, given))


def checked(done: subprocess.CompletedProcess[str]) -> str:
    if done.returncode:
        raise NodeFault(f"`{done.args[0]}` failed: {' '.join(done.stderr.split()).rstrip('.')}.")
    return done.stdout
