"""What `twinrun listen` costs as a whole process: CPU seconds for a second of audio, and peak memory.

Run it with `python -m benchmarks.listening_cost`. It exits 1 if a goal is missed.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import soundfile

from benchmarks import timing
from benchmarks.listening_clips import held_out_cases, sound_speech
from benchmarks.speech_damage import damaged
from benchmarks.voices import RATE
from twinrun.suites.audio.listening.audio import Samples

MOST_CPU = 0.15
MOST_GB = 1.5


def cost(label: str, text: str, samples: Samples) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as name:
        audio, meant = Path(name, "clip.wav"), Path(name, "text.txt")
        soundfile.write(audio, samples.clip(-1, 1), RATE)
        meant.write_text(text)
        timed = timing.twinrun("listen", audio, "--text", meant)
    print(timed.out, end="")
    if timed.code not in (0, 1):
        sys.exit(f"twinrun listen failed on {label}")
    cpu, gb = timed.cpu_s * RATE / len(samples), timed.peak_bytes / 1e9
    print(f"| {label} | {len(samples) / RATE:.0f} s | {cpu:.3f} | {gb:.2f} GB |", flush=True)
    return cpu, gb


def main() -> None:
    cases = [case for case in held_out_cases() if not case.damage][:10]
    text, samples = sound_speech(cases[0])
    short = cost("sound", text, samples)
    worst = cost("shuffled throughout", text, damaged(samples, "shuffled", 0, cases[0].voice))
    texts, parts = zip(*map(sound_speech, cases), strict=True)
    long = cost("ten clips joined", "\n".join(texts), np.concatenate(parts))
    within = all(cpu <= MOST_CPU and gb <= MOST_GB for cpu, gb in (short, worst, long))
    sys.exit(0 if within and long[0] <= short[0] else 1)


if __name__ == "__main__":
    main()
