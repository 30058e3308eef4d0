import numpy as np
import pytest
import soundfile
import torch

import inr_cli
from inr_cli.formats.models import read_model
from inr_cli.tasks.holdout import Holdout

CASES = {
    "tiles": ("image", {}),
    "budget": ("image", {"preset": "fast"}),
    "single": ("image", {"single": True, "steps": 20}),
    "sound": ("audio", {"preset": "fast"}),
}


@pytest.mark.parametrize("case", CASES)
def test_held_out_values_are_scored_and_never_trained_on(tmp_path, case):
    task, options = CASES[case]
    y, x = np.indices((20, 24))
    values = np.float32(0.5 * np.sin(x / 3) * np.cos(y / 4))[..., None]
    values = values.reshape(-1, 1) if task == "audio" else values
    hidden, runs = Holdout(values, 0.2, 0).hidden, []
    assert hidden.mean() == pytest.approx(0.2)
    for name, signal in (("a", values), ("b", np.where(hidden[..., None], 3, values))):
        path = tmp_path / (f"{name}.wav" if task == "audio" else f"{name}.npy")
        soundfile.write(path, signal, 8000, "FLOAT") if task == "audio" else np.save(path, signal)
        runs.append(
            inr_cli.fit(task, path, out_root=tmp_path, holdout=0.2, figure=False, **options)
        )
    a, b = (read_model(run.folder).tensors for run in runs)
    assert a.keys() == b.keys() and all(torch.equal(a[key], b[key]) for key in a)
    errors = np.square(runs[0].load().render().reshape(values.shape) - values)[hidden]
    assert runs[0].report["metrics"]["held_out"]["mse"] == pytest.approx(errors.mean(), rel=1e-4)
    assert runs[1].report["metrics"]["held_out"]["mse"] > 4


def test_a_share_that_holds_out_nothing_is_refused():
    with pytest.raises(inr_cli.InputError, match="--holdout"):
        Holdout(np.zeros((3, 1)), 0.01, 0)


@pytest.mark.parametrize(
    ("task", "shape"), [("image", (16, 16)), ("audio", (300,)), ("volume", (6, 7, 8))]
)
def test_a_start_that_saw_the_held_out_samples_is_refused(tmp_path, task, shape):
    def fit(name, **flags):
        options = {"rate": 8000} if task == "audio" else {}
        values = np.random.default_rng(0).random(shape)
        return inr_cli.fit(
            task, values, out=tmp_path / name, figure=False, steps=2, **options, **flags
        )

    whole, split = fit("whole").folder, fit("split", holdout=0.2).folder
    assert fit("same", holdout=0.2, init=split).report["metrics"]["held_out"]["psnr"] < 20
    for flags in ({"init": whole}, {"init": split, "seed": 1}):
        with pytest.raises(inr_cli.InputError, match="--holdout hides"):
            fit("leaked", holdout=0.2, **flags)
