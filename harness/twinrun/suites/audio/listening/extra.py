"""The libraries that only `twinrun[audio]` installs."""

from importlib.util import find_spec

from twinrun.errors import BadInput

_MODULES = (
    "av",
    "faster_whisper",
    "jiwer",
    "onnxruntime",
    "opencc",
    "soundfile",
    "soxr",
    "speechmos",
    "swift_f0",
    "text_to_num",
)


def require_audio_extra() -> None:
    if missing := [name for name in _MODULES if find_spec(name) is None]:
        raise BadInput(
            f"Scoring audio needs {', '.join(missing)}. Install the extra: pip install 'twinrun[audio]'"
        )
