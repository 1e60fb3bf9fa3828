"""Speech from a real text-to-speech model, Piper, which decays on cue."""

import functools
import json
import threading

import numpy as np

_PAUSE_S = 0.4


class Piper:
    def __init__(self, folder):
        import onnxruntime
        from piper import PiperConfig, PiperVoice

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        config = PiperConfig.from_dict(json.loads((folder / "config.json").read_bytes()))
        self._voice = PiperVoice(onnxruntime.InferenceSession(folder / "voice.onnx", options), config)
        self._one_at_a_time = threading.Lock()
        self._sentence = functools.cache(self._synthesize)
        self.rate = config.sample_rate

    def say(self, sentence):
        with self._one_at_a_time:
            return self._sentence(sentence)

    def _synthesize(self, sentence):
        from piper import SynthesisConfig

        # Without noise, a sentence sounds the same in every run.
        steady = SynthesisConfig(noise_scale=0, noise_w_scale=0, normalize_audio=False)
        parts = [part.audio_float_array for part in self._voice.synthesize(sentence, steady)]
        return np.pad(np.concatenate(parts), (0, int(_PAUSE_S * self.rate)))


def talk(voice, text, *, cap_s, seed, decay_s):
    samples, cap = np.zeros(0, np.float32), int(cap_s * voice.rate)
    for sentence in text.split(". "):
        if len(samples) < cap:
            samples = np.concatenate([samples, voice.say(f"{sentence.rstrip('.')}.")])[:cap]
    if decay_s is not None:
        late = samples[int(decay_s * voice.rate) :]
        late[:] = np.random.default_rng(seed).normal(0, 0.1, len(late))
    return samples
