"""`--direct`: the network itself restores the picture."""

import re
from typing import Any

import numpy as np

from inr_cli.figures.pictures import shrink
from inr_cli.loop import Trainer
from inr_cli.tasks.image.job import Scores
from inr_cli.tasks.image.restoration import RestorationJob


class DirectJob(RestorationJob):
    def fit(self, trainer: Trainer) -> None:
        self.others = {}  # the default route and the input are baselines
        if (method := super()._method()) and (self.truth is not None or self.holdout):
            self.others[re.sub(r"\W", "_", method.lower())] = self._target(trainer)[0]
        if self.noise is not None and self.settings.upscale == 1 and self.unseen is None:
            self.others["input"] = self.data.values
        options = self._options(trainer, self._target_mse, None)
        outputs = self.units.to_outputs(self.data.values)
        self.restored = self._fit_directly(outputs, options, self.signal, self.settings.denoise)
        if self._only_filled():
            self.restored = np.where(self.data.missing, self.restored, self.data.values)

    def _method(self) -> str:
        return self._direct_facts["method"]

    def _misfits(self, target: np.ndarray, estimate: np.ndarray) -> tuple[float, float]:
        values, known = self.data.values, ~self.data.missing
        flat = values.mean((0, 1), np.float64, where=known)
        measured, flat = (
            np.square(each - values, dtype=np.float64).mean(where=known)
            for each in (shrink(estimate, self.settings.upscale), flat)
        )
        return measured, flat

    def _baselines(self) -> dict[str, Scores]:
        return {name: self._scores(values) for name, values in self.others.items()}

    def _facts(self, estimate: np.ndarray) -> dict[str, Any]:
        return super()._facts(estimate) | self._direct_facts
