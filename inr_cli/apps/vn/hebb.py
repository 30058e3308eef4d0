"""Atomic-Hebb learning: each active atom moves along its layer's own residual."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from inr_cli.apps.vn.inference import Coder
from inr_cli.apps.vn.network import VectorNetwork
from inr_cli.apps.vn.settings import VnTrainingSettings
from inr_cli.loop import Progress, State

RIDGE = 1e-3
REVIVE_EVERY = 20  # steps
REVIVE_UNTIL = 0.75  # of the fit, so that the last new atoms have time to settle
RARE = 0.05  # of the mean use
DUPLICATE = 0.98  # cosine
# Of a typical row's length. A smaller residual is no missing part, and as an atom of the first
# layer it would put spikes into gaps.
LEAST_RESIDUAL = 0.05
ROUNDING = 1e-6
INIT_NOISE = 0.01


def hebb_directions(coder: Coder, codes: Sequence[Tensor], depth: int) -> tuple[Tensor, Tensor]:
    """g^T (x - S g) and g^T (h - U g), summed over rows.

    They are minus the gradients of the layer's two squared errors, in S and in U.
    """
    network, code = coder.network, codes[depth]
    for_atoms = code.T @ coder.residual(depth, codes)
    if network[depth].is_top:
        return for_atoms, network[depth].messages
    return for_atoms, code.T @ (network.target_of(depth, codes) - code @ network[depth].messages)


def hebb_update(coder: Coder, codes: Sequence[Tensor], rate: float, message_rate: float) -> None:
    """Move and renormalise the active atoms. The others stay as they are, to the last bit."""
    directions = [hebb_directions(coder, codes, depth) for depth in range(len(codes))]
    for layer, code, (for_atoms, for_messages) in zip(
        coder.network, codes, directions, strict=True
    ):
        # The sum of g^2 is the energy's curvature in an atom, so a rate of 1 is a Newton step.
        use = code.square().sum(0)[:, None]
        step = rate / (use + 0.1 * use.mean() + 1e-20)
        for rows, move in ((layer.atoms, for_atoms), (layer.messages, message_rate * for_messages)):
            rows.copy_(torch.where(use > 0, F.normalize(rows + step * move), rows))


def revive(atoms: Tensor, use: Tensor, residuals: Tensor, least: float = ROUNDING) -> None:
    """Replace atoms that are rarely used, or copy a busier one, by the largest residuals."""
    copies = ((atoms @ atoms.T).abs() > DUPLICATE) & (use[None, :] > use[:, None])
    dead = (use < RARE * use.mean()) | copies.any(dim=1)
    lengths, worst = residuals.norm(dim=1).topk(max(1, len(residuals) // 4))
    turn = dead.cumsum(0) - 1  # the nth dead atom takes the nth worst row
    place = turn.clamp(0, len(worst) - 1)
    replaced = dead & (turn < len(worst)) & (lengths[place] > least)
    atoms.copy_(torch.where(replaced[:, None], F.normalize(residuals[worst[place]]), atoms))


class HebbLearner:
    """Settles the codes of a random batch, then updates the atoms.

    `known` is 0 where `rows` has a gap, or None. The columns where `given` (1, width) is 0 are
    targets: they are hidden while a code is found, as they will be in use, but they are learnt.
    """

    def __init__(
        self,
        network: VectorNetwork,
        rows: Tensor,
        known: Tensor | None,
        given: Tensor | None,
        k: int,
        training: VnTrainingSettings,
        seed: int,
    ) -> None:
        self.network, self.rows, self.known, self.given = network, rows, known, given
        self.k, self.training = k, training
        self.steps = 0
        # On the CPU, so that a seed gives the same batches on every device.
        self._random = torch.Generator().manual_seed(seed)
        self._use = [rows.new_zeros(len(layer.atoms)) for layer in network]
        self._init_from_rows()

    def advance(self, spent: float) -> Progress:
        return Progress(loss=self.step(spent).item(), steps=self.steps)

    def step(self, spent: float) -> Tensor:
        """Returns the batch's mean energy, still on the device."""
        coder, codes = self._settled_batch(self.training.batch)
        energy = coder.energy(codes, self.training.penalty).mean()
        residuals = [coder.residual(depth, codes) for depth in range(len(codes))]
        hebb_update(coder, codes, self.training.rate * 0.1**spent, self.training.message_rate)
        self.steps += 1
        for layer, code, use, residual in zip(
            self.network, codes, self._use, residuals, strict=True
        ):
            use += code.square().sum(0)
            if self.steps % REVIVE_EVERY == 0:
                if self.training.revive and spent < REVIVE_UNTIL:
                    least = LEAST_RESIDUAL if layer is self.network[0] else ROUNDING
                    revive(layer.atoms, use, residual, least)
                use.zero_()
        return energy

    def state_dict(self) -> State:
        return {
            **self.network.state_dict(),
            **{f"use.{depth}": use for depth, use in enumerate(self._use)},
            "steps": torch.tensor(self.steps),
            "random": self._random.get_state(),
        }

    def load_state_dict(self, state: State) -> None:
        self.network.load_state_dict({name: state[name] for name in self.network.state_dict()})
        for depth, use in enumerate(self._use):
            use.copy_(state[f"use.{depth}"])
        self.steps = int(state["steps"])
        self._random.set_state(state["random"].cpu())

    def _settled_batch(self, count: int) -> tuple[Coder, list[Tensor]]:
        """Random rows, as a coder that sees all their known entries; and their codes."""
        chosen = torch.randint(len(self.rows), (count,), generator=self._random)
        chosen = chosen.to(self.rows.device)
        rows, known = self.rows[chosen], None if self.known is None else self.known[chosen]
        coder = whole = Coder(self.network, rows, known)
        if self.given is not None:
            coder = Coder(self.network, rows, self.given if known is None else self.given * known)
        training = self.training
        codes = coder.settle(training.penalty, training.sweeps, momentum=training.method == "fista")
        return whole, coder.keep_largest(codes, self.k, RIDGE)

    def _init_from_rows(self) -> None:
        """Initialise each layer's atoms from its inputs, with noise to separate equal ones."""
        for depth, layer in enumerate(self.network):
            coder, codes = self._settled_batch(len(layer.atoms))
            inputs = F.normalize(self.network.input_of(depth, coder.rows, codes))
            noise = F.normalize(torch.randn(inputs.shape, generator=self._random))
            layer.atoms.copy_(F.normalize(inputs + INIT_NOISE * noise.to(inputs)))
