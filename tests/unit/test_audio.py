import io
import os
import threading

import av
import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from twinrun.errors import BadInput
from twinrun.suites.audio.listening import NotAudio, audio
from twinrun.suites.audio.listening.audio import RATE, read_audio, read_clip


def encoded(kind="WAV", rate=24_000, channels=1, seconds=4, subtype=None):
    time = np.arange(seconds * rate) / rate
    tone = 0.5 * np.sin(2 * np.pi * 440 * time) + np.random.default_rng(0).normal(0, 0.02, len(time))
    file = io.BytesIO()
    soundfile.write(file, np.tile(tone[:, None], channels), rate, subtype, format=kind)
    return file.getvalue()


@pytest.mark.parametrize("kind", ["WAV", "FLAC", "OGG", "MP3"])
@pytest.mark.parametrize(("rate", "channels"), [(8000, 1), (16_000, 1), (24_000, 1), (44_100, 2)])
def test_every_format_and_rate_gives_the_same_tone(kind, rate, channels):
    clip = read_clip(encoded(kind, rate, channels))
    assert not clip.cut
    assert len(clip.samples) == pytest.approx(4 * RATE, abs=RATE / 10)
    assert np.abs(np.fft.rfft(clip.samples[RATE : 2 * RATE])).argmax() == 440
    assert clip.samples.std() == pytest.approx(0.354, abs=0.02)


def test_any_number_of_channels_is_mixed():
    assert read_audio(encoded(channels=11, seconds=1)).std() == pytest.approx(0.354, abs=0.02)


@pytest.mark.parametrize("size", [0, 0x7FFFF000, 0xFFFFFFFF])
def test_a_streaming_header_is_read_to_the_end_of_the_file(size):
    wav, unknown = encoded(), size.to_bytes(4, "little")
    clip = read_clip(wav[:4] + unknown + wav[8:40] + unknown + wav[44:])
    assert not clip.cut
    assert np.array_equal(clip.samples, read_audio(wav))


@pytest.mark.parametrize("kind", ["WAV", "FLAC", "OGG", "MP3"])
def test_a_cut_file_gives_what_came_before_the_cut(kind):
    whole = encoded(kind, seconds=20)
    clip = read_clip(whole[: len(whole) // 2 + 1])
    assert 5 * RATE < len(clip.samples) < 11 * RATE
    assert clip.cut or kind in ("OGG", "MP3")


@pytest.mark.parametrize("data", [b"", encoded(seconds=0)])
def test_nothing_is_no_samples(data):
    assert len(read_audio(data)) == 0


@pytest.mark.parametrize("data", [b'{"error": "no"}', b"<html>" * 999, b"RIFF\0\0\0\0WAVE", bytes(5000)])
def test_anything_else_is_not_audio(data):
    with pytest.raises(NotAudio, match="is not WAV, FLAC, Ogg or MP3"):
        read_audio(data)


class Pipe:
    """An encoder cannot go back in it to write the length."""

    data = b""

    def write(self, data):
        self.data += bytes(data)
        return len(data)


def streamed(kind, codec, samples, rate=24_000):
    with av.open(pipe := Pipe(), "w", kind) as container:
        container.metadata["title"] = "Caf\u00e9"
        stream = container.add_stream(codec, rate, {"abr": "1"} if kind == "mp3" else {}, layout="mono")
        frame = av.AudioFrame.from_ndarray(samples.astype(np.float32)[None], "flt", "mono")
        frame.sample_rate = rate
        container.mux(stream.encode(frame) + stream.encode())
    return pipe.data


def tone(hertz, seconds, rate=24_000):
    return 0.5 * np.sin(2 * np.pi * hertz * np.arange(seconds * rate) / rate)


@pytest.mark.parametrize(
    ("kind", "codec", "rate"), [("flac", "flac", 24_000), ("ogg", "libopus", 48_000), ("mp3", "mp3", 48_000)]
)
def test_joined_files_are_read_to_the_end_of_the_last(kind, codec, rate):
    clip = read_clip(streamed(kind, codec, tone(440, 2)) + streamed(kind, codec, tone(880, 3, rate), rate))
    assert not clip.cut
    assert len(clip.samples) == pytest.approx(5 * RATE, abs=RATE / 5)
    assert np.abs(np.fft.rfft(clip.samples[3 * RATE : 4 * RATE])).argmax() == 880


def test_chained_vorbis_is_read_whole():
    assert len(read_audio(encoded("OGG") + encoded("OGG"))) == pytest.approx(8 * RATE, abs=RATE / 10)


def test_a_later_part_that_cannot_be_decoded_is_not_passed_over():
    with pytest.raises(NotAudio, match="cannot be decoded after 4 s"):
        read_audio(encoded("OGG") + encoded("OGG", rate=48_000))
    with pytest.raises(NotAudio, match="cannot be decoded after 2 s"):
        read_audio(streamed("flac", "flac", tone(440, 2)) + streamed("flac", "flac", tone(440, 2), 48_000))


def test_a_piped_mp3_of_variable_rate_is_read_whole(tmp_path):
    data = streamed(
        "mp3", "mp3", np.append(np.random.default_rng(0).normal(0, 0.2, 24_000), np.zeros(264_000))
    )
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=[data]).start()
    assert len(read_audio(pipe)) == pytest.approx(12 * RATE, abs=RATE / 5)


def test_a_playlist_is_not_followed(tmp_path):
    (tmp_path / "clip.wav").write_bytes(encoded())
    (tmp_path / "list").write_text("ffconcat version 1.0\nfile clip.wav\n")
    with pytest.raises(NotAudio):
        read_audio(tmp_path / "list")


@pytest.mark.parametrize("name", ["error.flac", "error.mp3"])
def test_a_name_does_not_make_a_file_audio(tmp_path, name):
    (tmp_path / name).write_text('{"error": "overloaded"}')
    with pytest.raises(NotAudio):
        read_audio(tmp_path / name)


@pytest.mark.parametrize("kind", ["WAV", "FLAC"])
def test_a_cut_is_noticed_wherever_it_falls(kind):
    whole = encoded(kind, seconds=2)
    assert all(read_clip(whole[:end]).cut for end in range(9000, len(whole) - 9, 997))


def test_appended_wav_files_are_not_taken_for_the_first():
    with pytest.raises(NotAudio, match="several WAV files"):
        read_audio(encoded() * 2)


def test_samples_that_are_not_numbers_do_not_spread():
    file = io.BytesIO()
    soundfile.write(file, np.resize([np.nan, np.inf, -np.inf, 0.1], 24_000), 24_000, "FLOAT", format="WAV")
    assert np.isfinite(read_audio(file.getvalue())).all()


def test_a_small_file_cannot_unpack_to_days():
    with pytest.raises(BadInput, match="longer than 3 hours"):
        read_audio(encoded(rate=1, seconds=200_000), rate=1)


def test_a_folder_is_bad_input(tmp_path):
    with pytest.raises(BadInput, match="Is a directory"):
        read_audio(tmp_path)


@given(st.sampled_from(["WAV", "FLAC", "OGG"]), st.integers(0, 59), st.integers(0, 255))
def test_a_broken_header_is_read_or_refused(kind, at, byte):
    data = bytearray(encoded(kind, seconds=1))
    data[at] = byte
    try:
        samples = read_audio(bytes(data))
    except BadInput:
        return
    assert np.isfinite(samples).all()


def test_without_the_extra_the_error_names_it(monkeypatch):
    monkeypatch.setattr("twinrun.suites.audio.listening.extra.find_spec", lambda name: None)
    with pytest.raises(BadInput, match=r"twinrun\[audio\]"):
        audio.read_audio(b"")
