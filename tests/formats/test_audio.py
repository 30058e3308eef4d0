import sys

import numpy as np
import pytest
import soundfile
from scipy.io import wavfile

from inr_cli.errors import InputError
from inr_cli.formats.audio import audio_shape, read_audio, write_audio

TIME = np.arange(32_000)[:, None] / 16_000
TONE = 0.5 * np.sin(2 * np.pi * np.array([440, 660]) * TIME)


@pytest.mark.parametrize(
    ("suffix", "subtype", "tolerance"),
    [
        ("wav", "PCM_U8", 2**-7), ("wav", "PCM_16", 2**-15), ("wav", "PCM_24", 2**-23),
        ("wav", "PCM_32", 2**-31), ("wav", "FLOAT", 1e-7), ("wav", "DOUBLE", 0),
        ("wav", "ULAW", 0.02), ("rf64", "PCM_16", 2**-15), ("aiff", "PCM_16", 2**-15),
        ("flac", "PCM_24", 2**-23), ("ogg", "VORBIS", 0.1), ("mp3", "MPEG_LAYER_III", 0.1),
    ],
)  # fmt: skip
def test_every_encoding(tmp_path, suffix, subtype, tolerance):
    path = tmp_path / f"tone.{suffix}"
    soundfile.write(path, TONE, 16_000, subtype)
    recording = read_audio(path)
    assert audio_shape(path) == (32_000, 2, 16_000) and not recording.notes
    assert np.abs(recording.samples - TONE)[500:-500].max() <= tolerance
    part = read_audio(path, start=0.5, duration=0.25).samples
    assert len(part) == 4000 and np.abs(part - TONE[8000:12_000])[2000:].max() <= tolerance


def test_64_bit_integers(tmp_path):
    wavfile.write(tmp_path / "a.wav", 8000, np.int64([[2**62, -(2**63)]]))
    assert read_audio(tmp_path / "a.wav").samples.tolist() == [[0.5, -1]]


@pytest.mark.parametrize("suffix", ["wav", "flac", "ogg", "mp3"])
def test_a_cut_off_file_gives_what_is_there_and_says_so(tmp_path, suffix):
    path, noise = tmp_path / f"a.{suffix}", np.random.default_rng(0).normal(0, 0.1, 200_000)
    soundfile.write(path, noise, 16_000)
    whole = read_audio(path).samples
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    recording = read_audio(path)
    assert 60_000 < len(recording.samples) < 120_000 and "cut off" in recording.notes[0]
    np.testing.assert_allclose(recording.samples[:50_000], whole[:50_000], atol=1e-6)


def test_m4a(tmp_path, monkeypatch):
    av, path = pytest.importorskip("av"), tmp_path / "a.m4a"
    with av.open(str(path), "w") as file:
        stream = file.add_stream("aac", 16_000, layout="stereo")
        frame = av.AudioFrame.from_ndarray(TONE.T.astype("f4", order="C"), "fltp", "stereo")
        frame.sample_rate, frame.pts = 16_000, 0
        file.mux([*stream.encode(frame), *stream.encode(None)])
    recording = read_audio(path)
    assert recording.samples.shape == TONE.shape and recording.rate == 16_000
    assert (recording.samples - TONE).std() < 0.03
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(InputError, match="'media' extra"):
        read_audio(path)


@pytest.mark.parametrize("bits", [8, 16, 24])
def test_writing_rounds_clips_and_counts(tmp_path, bits):
    step = 2.0 ** (1 - bits)
    assert write_audio(tmp_path / "a.wav", np.array([[1.5], [-1], [2.6 * step]]), 8000, bits) == 1
    assert read_audio(tmp_path / "a.wav").samples[:, 0].tolist() == [1 - step, -1, 3 * step]


def test_floats_keep_their_peak(tmp_path):
    assert write_audio(tmp_path / "a.wav", np.float32([[1.5, -2]]), 8000, None) == 0
    assert read_audio(tmp_path / "a.wav").samples.tolist() == [[1.5, -2]]
