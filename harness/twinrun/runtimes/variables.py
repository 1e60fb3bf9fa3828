"""Which of twinrun's own variables an arm gets."""

import os
import re
from collections.abc import Sequence

from twinrun import redaction

# The keys of these caches do not cover every source file, so a shared one could hide a patch.
COMPILE_CACHES = (
    "VLLM_CACHE_ROOT",
    "TRITON_CACHE_DIR",
    "TORCHINDUCTOR_CACHE_DIR",
    "FLASHINFER_WORKSPACE_BASE",
    "HF_MODULES_CACHE",
)
# These hold no secret themselves, but lead to one or to twinrun's own resources.
_LEADS_TO_SECRETS = re.compile(
    r"TWINRUN_.*|PG[A-Z_]{2,}|POSTGRES_.*|DBOS_.*|SSH_.*|DOCKER_.*|KUBECONFIG|NETRC|KRB5CCNAME|GPG_AGENT_INFO"
    r"|AWS_(PROFILE|CONFIG_FILE|CONTAINER_.*)|(.*_)?((DATABASE|DB)_UR[LI]|DSN|ASKPASS)"
    r"|.*(TOKEN|KEY|SECRET|PASSWORD|CREDENTIAL)S?_(FILE|PATH)",
    re.IGNORECASE,
)


def passed_on(names: Sequence[str]) -> dict[str, str]:
    """The values for the setting `pass_env`. HF_TOKEN may come from the hub's token file."""
    found = {name: redaction.hub_token() if name == "HF_TOKEN" else os.environ.get(name) for name in names}
    return {name: value for name, value in found.items() if value is not None}


def inherited() -> dict[str, str]:
    """What a process needs of this one's variables. Sites have their own, so the secret ones are left out."""
    withheld = redaction.secret_names(os.environ)
    secrets = redaction.known() | redaction.own_secrets()
    kept = {
        name: value
        for name, value in os.environ.items()
        if not (name in withheld or _LEADS_TO_SECRETS.fullmatch(name) or redaction.quotes(value, secrets))
    }
    # The hub's client would otherwise read the token that `hf auth login` stored.
    return kept | {"HF_TOKEN_PATH": os.devnull}
