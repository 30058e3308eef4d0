"""Start from the solution of a similar problem, as `--init` asks."""

from dataclasses import replace

import torch

from inr_cli.equations.problem import Problem
from inr_cli.equations.window import Window
from inr_cli.errors import InputError
from inr_cli.fields.field import Bank
from inr_cli.fitting.warm import check_architecture
from inr_cli.tasks.pde.model import PdeModel, PdeSignal
from inr_cli.tasks.pde.plan import PdePlan, plan
from inr_cli.tasks.pde.settings import PdeSettings


def continued(problem: Problem, earlier: PdeSignal) -> Problem:
    """The problem, with the constants that were fitted before as its first guesses."""
    for kind in ("variables", "unknowns"):
        before, now = (", ".join(getattr(each, kind)) for each in (earlier, problem))
        if before != now:
            raise InputError(
                f"--init has the {kind} {before}, and this spec has {now}. "
                "They must be the same, in the same order."
            )
    jumps = len(earlier.interfaces), len(problem.domain.interfaces)
    if jumps[0] != jumps[1]:
        raise InputError(
            f"The equations of --init jump at {jumps[0]} place(s), and this spec's at {jumps[1]}. "
            "The jumps may move, but their number must be the same."
        )
    fitted = {name: constant.value for name, constant in earlier.parameters.items()}
    guesses = {name: fitted.get(name, guess) for name, guess in problem.parameters.items()}
    return replace(problem, parameters=guesses)


def warm_plan(whole: Window, cold: PdePlan, settings: PdeSettings, earlier: PdeModel) -> PdePlan:
    """After one network: its depth and windows, and no network narrower than it. Training on early
    times alone would spoil the later ones."""
    bank, device, problem = earlier.field.banks[0], earlier.compute.device, whole.problem
    if bank.hidden is not None:
        return replace(cold, schedule=replace(cold.schedule, causal=False), guess=earlier.at_shares)
    depth, windows = settings.model.depth or bank.network.settings.depth, len(bank.theta)
    settings = settings.model_copy(
        update={"model": settings.model.model_copy(update={"depth": depth})}
    )
    _check_windows(problem, settings, cold.windows, windows)
    chosen = plan(problem, whole.units, settings.model_copy(update={"windows": windows}), device)
    growth, width = chosen.schedule.growth, bank.network.width
    check_architecture(bank.network, growth.networks[0])
    networks = [network for network in growth.networks if network.width >= width]
    if not networks or (networks[0].width > width and not bank.network.model.can_widen):
        raise InputError(
            f"--init has networks {width} wide, and this fit's are {growth.networks[-1].width}. "
            f"Add --set model.width={width}, with a --params of at least {bank.theta.numel()}."
        )
    schedule = replace(chosen.schedule, growth=replace(growth, networks=networks), causal=False)
    warm = Bank(bank.network, bank.theta.to(device, torch.float64))
    return replace(chosen, settings=settings, schedule=schedule, warm=warm, guess=None)


def _check_windows(problem: Problem, settings: PdeSettings, wanted: int, earlier: int) -> None:
    if earlier > 1 and not problem.is_initial_value:
        raise InputError(
            f"--init has {earlier} time windows, and this problem is solved in one piece. "
            "Fit the earlier one with --set windows=1."
        )
    if wanted > earlier or (settings.windows and wanted != earlier):
        raise InputError(
            f"--init has {earlier} time window(s), and this fit has {wanted}. "
            f"Add --set windows={earlier}, or drop --init."
        )
