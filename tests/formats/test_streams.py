"""Sound whose header has no length or a wrong one, and sound at an extreme level."""

import numpy as np
import pytest
import soundfile

from inr_cli.errors import InputError
from inr_cli.formats import limits
from inr_cli.formats.audio import audio_shape, read_audio, write_audio

RATE = 16_000
NOISE = np.random.default_rng(0).normal(0, 0.1, (70_000, 2))


def saved(path, samples=NOISE, rate=RATE):
    """What the intact file holds, and its bytes."""
    soundfile.write(path, samples, rate)
    return soundfile.read(path, dtype="float32", always_2d=True)[0], bytearray(path.read_bytes())


def is_read_whole(path, whole):
    recording = read_audio(path)
    np.testing.assert_allclose(recording.samples, whole, atol=1e-6)
    assert "read to its end" in " ".join(recording.notes)
    for start in (0.05, 0.125):
        part = read_audio(path, start, 0.05).samples
        np.testing.assert_array_equal(part, whole[round(start * RATE) :][:800])
    with pytest.raises(InputError, match=f"lasts {len(whole) / RATE:.3f} s"):
        read_audio(path, 100)


@pytest.mark.parametrize("frames", [3000, 70_000])
@pytest.mark.parametrize("stated", [0, 1000])
def test_flac(tmp_path, frames, stated):
    whole, data = saved(tmp_path / "a.flac", NOISE[:frames])
    data[22:42] = stated.to_bytes(4) + bytes(16)
    (tmp_path / "a.flac").write_bytes(data)
    is_read_whole(tmp_path / "a.flac", whole)


@pytest.mark.parametrize("stated", [0, 4000, 2**32 - 1])
def test_wav(tmp_path, stated):
    whole, data = saved(tmp_path / "a.wav")
    data[4:8] = min(36 + stated, 2**32 - 1).to_bytes(4, "little")
    data[40:44] = stated.to_bytes(4, "little")
    (tmp_path / "a.wav").write_bytes(data)
    is_read_whole(tmp_path / "a.wav", whole)
    assert audio_shape(tmp_path / "a.wav") == (70_000, 2, RATE)


def test_rf64(tmp_path):
    whole, data = saved(tmp_path / "a.rf64")
    data[20:44] = bytes(24)
    (tmp_path / "a.rf64").write_bytes(data)
    is_read_whole(tmp_path / "a.rf64", whole)


@pytest.mark.parametrize("suffix", ["wav", "rf64", "flac", "mp3"])
@pytest.mark.parametrize("tail", [b"LIST\4\0\0\0INFO", b"TAG" + 125 * b"x", bytes(500)])
def test_what_follows_the_samples_is_not_sound(tmp_path, suffix, tail):
    path = tmp_path / f"a.{suffix}"
    whole, data = saved(path)
    path.write_bytes(data + tail)
    recording = read_audio(path)
    np.testing.assert_allclose(recording.samples, whole, atol=1e-6)
    assert recording.notes == []


@pytest.mark.parametrize("stated", [0, 20])
def test_mp3_with_a_wrong_count(tmp_path, stated):
    whole, data = saved(tmp_path / "a.mp3")
    count = data.index(b"Xing") + 8
    data[count : count + 4] = stated.to_bytes(4)
    (tmp_path / "a.mp3").write_bytes(data)
    np.testing.assert_allclose(read_audio(tmp_path / "a.mp3").samples, whole, atol=1e-6)


@pytest.mark.parametrize("rate", [8000, RATE, 44_100])
def test_mp3_without_a_count_that_starts_at_a_high_bit_rate(tmp_path, rate):
    fading = NOISE * (np.arange(70_000) < 9000)[:, None]
    whole, data = saved(tmp_path / "a.mp3", fading, rate)
    (tmp_path / "a.mp3").write_bytes(data[data.index(data[:2], 4) :])
    recording, delay = read_audio(tmp_path / "a.mp3"), 1105  # of the encoder and the decoder
    np.testing.assert_allclose(recording.samples[delay:][:70_000], whole, atol=1e-5)
    assert audio_shape(tmp_path / "a.mp3")[0] == len(recording.samples)
    assert recording.notes == []


@pytest.mark.parametrize("suffix", ["wav", "flac", "mp3"])
def test_the_size_limit_applies_to_the_chosen_part(tmp_path, monkeypatch, suffix):
    path = tmp_path / f"a.{suffix}"
    saved(path)
    monkeypatch.setattr(limits, "VALUES", 100_000)
    for reader in (audio_shape, read_audio):
        with pytest.raises(InputError, match=r"140,000 samples.*--duration"):
            reader(path)
    assert audio_shape(path, 1, 2) == (70_000, 2, RATE)
    assert len(read_audio(path, 1, 2).samples) == 2 * RATE


@pytest.mark.parametrize(("level", "fault"), [(1e-30, "faint"), (1e20, "large"), (1e200, "large")])
def test_an_extreme_level_is_refused(tmp_path, level, fault):
    soundfile.write(tmp_path / "a.wav", [-level, level], RATE, "DOUBLE")
    with pytest.raises(InputError, match=rf"1e.\d+, too {fault}.*Rescale"):
        read_audio(tmp_path / "a.wav")


def test_a_nearly_silent_result_can_be_read_back(tmp_path):
    write_audio(tmp_path / "a.wav", np.float32([[1e-12], [0]]), RATE, None)
    assert np.abs(read_audio(tmp_path / "a.wav").samples).max() <= 1e-12
