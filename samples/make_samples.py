"""Write the sample pictures, recording, scans, volume, heights and knot. Run it from anywhere."""

from pathlib import Path

import h5py
import imageio.v3 as imageio
import numpy as np
import soundfile
from scipy import ndimage
from skimage import data, transform

FOLDER = Path(__file__).parent
RATE = 22050

# Bars 1 and 2 of the Prelude in C major, BWV 846, as MIDI notes. Each half bar plays the five
# notes of a chord upward, and then its top three again.
CHORDS = [(60, 64, 67, 72, 76)] * 2 + [(60, 62, 69, 74, 77)] * 2
SIXTEENTH = 0.15  # seconds


def shrink(picture, factor):
    factors = (factor, factor, 1)[: picture.ndim]
    return transform.downscale_local_mean(picture, factors).round().astype(np.uint8)


def pluck(note, seconds):
    """A string whose higher partials are weaker, slightly sharp, and die sooner."""
    t, pitch = np.arange(round(seconds * RATE)) / RATE, 440 * 2 ** ((note - 69) / 12)
    k = np.arange(1, 11)[:, None]
    partials = np.sin(2 * np.pi * pitch * k * np.sqrt(1 + 2e-4 * k**2) * t) / k**1.3
    envelope = np.minimum(t / 0.004, 1) * np.minimum((seconds - t) / 0.05, 1)
    return (partials * np.exp(-(1.5 + 0.9 * k) * t)).sum(0) * envelope


def prelude():
    notes = [note for chord in CHORDS for note in (*chord, *chord[2:])]
    sound = np.zeros(round((len(notes) + 3) * SIXTEENTH * RATE))
    for index, note in enumerate(notes):
        held = 8 - index % 8 if index % 8 < 2 else 3  # the two bass notes ring on
        tone, first = pluck(note, held * SIXTEENTH), round(index * SIXTEENTH * RATE)
        sound[first : first + len(tone)] += tone
    return 0.8 * sound / np.abs(sound).max()


def sinogram():
    """60 views of the Shepp-Logan phantom as views × bins, with noise of 1% of the mean."""
    truth = transform.resize(data.shepp_logan_phantom(), (128, 128), anti_aliasing=True)
    clean = transform.radon(truth, np.arange(60) * 3.0).T
    noise = np.random.default_rng(0).normal(0, 0.01 * clean.mean(), clean.shape)
    return (clean + noise).astype(np.float32, order="C"), truth.astype(np.float32)


def raw_scan():
    """NXtomo frames (darks, flats, 45 views) of an egg with two grains and a void, with a real
    detector's faults: the axis at bin 33.2, a beam that fades by 5%, and gains that have changed
    by 1% since the flats."""
    random, degrees = np.random.default_rng(0), np.arange(45) * 4.0
    angle, z = np.radians(degrees)[:, None, None, None], np.arange(16)[:, None, None] - 7.5
    s = np.arange(64)[:, None] + (np.arange(4) - 1.5) / 4 - 33.2  # four rays a bin
    balls = [  # x, y, z, radius, half the height, attenuation per pixel
        (1, -1, 0, 24, 12, 0.02),
        (10, 7, 2, 5, 5, 0.03),
        (-6, -12, -3, 3, 3, 0.04),
        (-9, 6, 0, 6, 4, -0.02),
    ]
    integrals = 0
    for x, y, middle, radius, height, attenuation in balls:
        square = radius**2 * (1 - ((z - middle) / height) ** 2)
        distance = s - x * np.cos(angle) - y * np.sin(angle)
        integrals = integrals + 2 * attenuation * np.sqrt((square - distance**2).clip(0)).mean(3)
    beam = np.linspace(4000, 5000, 64) * np.ones((2, 16, 1))
    gain = np.linspace(1, 0.95, 45)[:, None, None] * random.normal(1, 0.01, (16, 64))
    frames = random.poisson(np.concatenate([0 * beam, beam, beam[0] * gain * np.exp(-integrals)]))
    return np.uint16(100 + frames), np.repeat([2, 1, 0], [2, 2, 45]), np.r_[[0] * 4, degrees]


def write_nxtomo(path, frames, keys, degrees):
    with h5py.File(path, "w") as file:
        file["entry/definition"] = "NXtomo"
        detector = file.create_group("entry/instrument/detector")
        detector.create_dataset("data", data=frames, compression="gzip", shuffle=True)
        detector["image_key"] = keys
        detector.create_dataset("x_pixel_size", data=50.0).attrs["units"] = "um"
        file.create_dataset("entry/sample/rotation_angle", data=degrees).attrs["units"] = "degree"


def vortex():
    """The swirl of two linked smoke rings, as (z, y, x)."""
    z, y, x = np.meshgrid(*(np.linspace(-1, 1, n) for n in (24, 32, 40)), indexing="ij")
    first = np.hypot(np.hypot(x + 0.25, y) - 0.5, z - 0.15 * np.sin(3 * y))
    second = np.hypot(np.hypot(x - 0.25, z) - 0.5, y)
    rings = (np.exp(-((r / 0.25) ** 2)) * np.cos(12 * r) for r in (first, second))
    return (40 * (next(rings) - 0.7 * next(rings))).astype(np.float32)


def heights():
    """A survey of 500 spots on hills with a ridge, in UTM metres, with 0.5 m of noise."""
    random = np.random.default_rng(0)
    x, y = random.random((2, 500)) * [[4.0], [3.0]]  # km
    hills = 90 * np.exp(-((x - 1) ** 2) - (y - 2) ** 2) + 25 * np.sin(2.5 * x) * np.cos(3 * y)
    ridge = 70 / np.cosh(3 * (x - 0.7 * y - 2))
    height = 420 + hills + ridge + random.normal(0, 0.5, len(x))
    return np.stack([512_000 + 1000 * x, 5_403_000 + 1000 * y, height], 1)


def knot(along=120, around=12):
    """A fluted tube along a trefoil, in millimetres: vertices, and faces of four."""
    t = np.linspace(0, 2 * np.pi, along, endpoint=False)[:, None]
    path = np.hstack(
        [np.sin(t) + 2 * np.sin(2 * t), np.cos(t) - 2 * np.cos(2 * t), -1.3 * np.sin(3 * t)]
    )
    ahead = np.roll(path, -1, 0) - np.roll(path, 1, 0)
    side = np.cross(ahead, [0, 0, 1])
    side, up = (v / np.linalg.norm(v, axis=1, keepdims=True) for v in (side, np.cross(ahead, side)))
    turn = np.linspace(0, 2 * np.pi, around, endpoint=False) + 2 * t
    radius = 0.48 + 0.07 * np.cos(3 * (turn - 2 * t))
    ring = np.cos(turn)[..., None] * side[:, None] + np.sin(turn)[..., None] * up[:, None]
    vertices = 10 * (path[:, None] + radius[..., None] * ring).reshape(-1, 3)
    index = np.arange(along * around).reshape(along, around)
    corners = [np.roll(index, shift, (0, 1)) for shift in ((0, 0), (0, -1), (-1, -1), (-1, 0))]
    return vertices, np.stack(corners, -1).reshape(-1, 4)


def write_obj(path, vertices, faces):
    with path.open("w") as file:
        np.savetxt(file, vertices, "v %.2f %.2f %.2f")
        np.savetxt(file, faces + 1, "f %d %d %d %d")


def blurred():
    """The cameraman's head, under a Gaussian blur and 1% of noise."""
    truth = shrink(data.camera(), 2)[24:104, 70:166] / 255
    noise = np.random.default_rng(0).normal(0, 0.01, truth.shape)
    arrays = {"blurred": ndimage.gaussian_filter(truth, 1.5) + noise, "sigma": 1.5, "truth": truth}
    return {name: np.float32(array) for name, array in arrays.items()}


def kspace():
    """Four coils about a phantom with a slow phase: the centre and a quarter of the rest."""
    truth = transform.resize_local_mean(data.shepp_logan_phantom(), (64, 64))
    y, x = np.mgrid[-1:1:64j, -1:1:64j]
    places = np.array([1, 1j, -1, -1j])[:, None, None]
    coils = 1 / (x + 1j * y - 1.8 * places)
    images = coils / np.linalg.norm(coils, axis=0) * truth * np.exp(1j * (x + y * y))
    random, axes = np.random.default_rng(0), (1, 2)
    full = np.fft.fftshift(np.fft.fft2(np.fft.ifftshift(images, axes), norm="ortho"), axes)
    full += random.normal(0, 0.003, (*full.shape, 2)) @ [1, 1j]
    sampled = random.random(truth.shape) < 0.25
    sampled[22:43, 22:43] = True
    return {"kspace": np.complex64(full * sampled), "truth": np.float32(truth)}


if __name__ == "__main__":
    imageio.imwrite(FOLDER / "cameraman.png", shrink(data.camera(), 2))
    imageio.imwrite(FOLDER / "astronaut.png", shrink(data.astronaut(), 4))
    with soundfile.SoundFile(FOLDER / "bach.wav", "w", RATE, 1, "PCM_16") as file:
        file.title = "Prelude in C major, BWV 846, bars 1-2 (synthetic)"
        file.write(prelude())
    for name, array in zip(("sinogram", "sinogram_truth"), sinogram(), strict=True):
        np.save(FOLDER / f"{name}.npy", array)
    write_nxtomo(FOLDER / "raw_scan.nxs", *raw_scan())
    np.save(FOLDER / "vortex.npy", vortex())
    write_obj(FOLDER / "knot.obj", *knot())
    np.savez_compressed(FOLDER / "blurred.npz", **blurred())
    np.savez_compressed(FOLDER / "kspace.npz", **kspace())
    header = "easting,northing,height"
    np.savetxt(FOLDER / "heights.csv", heights(), "%.2f", ",", header=header, comments="")
