"""A Vector Network: layers of rank-1 atoms u_i s_i^T (Pokel and Grewe, arXiv 2605.28007).

Samples and atoms are rows here, so the paper's S g is `code @ layer.atoms`.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn

from inr_cli.apps.vn.settings import InterfaceName


class Interface(NamedTuple):
    """What passes between two layers."""

    up: Callable[[Tensor], Tensor]  # phi: the message U g -> the input of the layer above
    down: Callable[[Tensor, Tensor], Tensor]  # its prediction and U g -> the target h for U g


INTERFACES: dict[InterfaceName, Interface] = {
    "identity": Interface(lambda message: message, lambda prediction, _: prediction),
    "relu": Interface(torch.relu, lambda prediction, _: prediction),
    # The layer above sees and predicts magnitudes; the signs stay with the layer below.
    "abs": Interface(torch.abs, lambda prediction, message: prediction * message.sign()),
}


class DictionaryLayer(nn.Module):
    """The dictionaries S (`atoms`) and U (`messages`), with rows of unit length.

    The top layer has nothing to send a message to, so its U is empty.
    """

    atoms: Tensor  # (count, width)
    messages: Tensor  # (count, count), or (count, 0) at the top

    def __init__(self, width: int, count: int, top: bool) -> None:
        super().__init__()
        self.register_buffer("atoms", torch.zeros(count, width))
        self.register_buffer("messages", torch.eye(count, 0 if top else count))

    @property
    def is_top(self) -> bool:
        return self.messages.shape[1] == 0

    def weight_matrix(self, code: Tensor) -> Tensor:
        """W = sum_i g_i u_i s_i^T for each code (N, count), as (N, outputs, width).

        The top layer's output is its own input, so there u_i = s_i.
        """
        outputs = self.atoms if self.is_top else self.messages
        return torch.einsum("ni,io,iw->now", code, outputs, self.atoms)


class VectorNetwork(nn.Module):
    """Layers from the data upward. `feedback` weighs each layer's top-down term."""

    def __init__(
        self,
        width: int,
        atoms: Sequence[int],
        feedback: float = 0.1,
        interface: InterfaceName = "identity",
    ) -> None:
        super().__init__()
        self.feedback = feedback
        self.interface = INTERFACES[interface]
        widths = [width, *atoms]
        self.layers = nn.ModuleList(
            DictionaryLayer(widths[depth], count, top=depth == len(atoms) - 1)
            for depth, count in enumerate(atoms)
        )

    def __len__(self) -> int:
        return len(self.layers)

    def __getitem__(self, depth: int) -> DictionaryLayer:
        return cast(DictionaryLayer, self.layers[depth])

    def __iter__(self) -> Iterator[DictionaryLayer]:
        return cast(Iterator[DictionaryLayer], iter(self.layers))

    def count_parameters(self) -> int:
        return sum(buffer.numel() for buffer in self.buffers())

    def input_of(self, depth: int, rows: Tensor, codes: Sequence[Tensor]) -> Tensor:
        """x of a layer: the data, or phi(U g) of the layer below."""
        if depth == 0:
            return rows
        return self.interface.up(codes[depth - 1] @ self[depth - 1].messages)

    def target_of(self, depth: int, codes: Sequence[Tensor]) -> Tensor:
        """h of a layer below the top: what the layer above expects its U g to be."""
        prediction = codes[depth + 1] @ self[depth + 1].atoms
        return self.interface.down(prediction, codes[depth] @ self[depth].messages)
