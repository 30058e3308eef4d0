"""The figures of docs/benchmarks.md on learnable activations.

    python benchmarks/activations.py swap        # needs `pip install transformers`, and the model
    python benchmarks/activations.py text [--init paper]
    python benchmarks/activations.py digits [--init paper]

`swap` replaces the GELUs of distilbert/distilgpt2, with no training. The others train a small model
with GELU and with each family, over three seeds. The text is Python's own reference manual.
"""

import argparse
import copy
import time
from pydoc_data.topics import topics

import numpy as np
import torch
import torch.nn.functional as F
from harness import SAMPLES, check, finish
from torch import nn

from inr_cli import nn as learnable

TEXT = "\n".join(topics.values())
SEEDS = (0, 1, 2)
CONTEXT, WIDTH = 64, 64
PAPERS = {
    "hermite": learnable.HermiteActivation,
    "fourier": learnable.FourierActivation,
    "tropical": learnable.TropicalActivation,
}


def swap(_):
    from transformers import AutoModelForCausalLM, AutoTokenizer
    from transformers.activations import NewGELUActivation

    name = "distilbert/distilgpt2"
    original = AutoModelForCausalLM.from_pretrained(name).eval()
    passages = [" ".join(text.split()) for text in topics.values() if len(text) > 3000][:8]
    encode = AutoTokenizer.from_pretrained(name)
    tokens = encode(passages, truncation=True, max_length=256, return_tensors="pt").input_ids

    @torch.no_grad()
    def loss(model):
        return np.mean([model(row, labels=row).loss.item() for row in tokens.split(1)])

    before = loss(original)
    print(f"GELU: loss {before:.4f} on {tokens.numel():,} tokens")
    for family in PAPERS:
        model = copy.deepcopy(original).requires_grad_(False)
        count = learnable.replace_activations(model, family, [NewGELUActivation])
        after = loss(model)
        model(tokens[:1, :64], labels=tokens[:1, :64]).loss.backward()
        coefficients = learnable.parameter_groups(model, 0.0)[1]["params"]
        moving = sum(bool(p.grad.isfinite().all() and p.grad.any()) for p in coefficients)
        print(f"{family}: {count} replaced, loss {after:.4f}")
        check("change in the loss", abs(after - before), at_most=0.02)
        check("coefficient tensors with a gradient", moving, at_least=len(coefficients))
    for block in original.transformer.h:
        block.mlp.act = learnable.HermiteActivation(10).match(block.mlp.act)
    print(f"hermite with no tails: loss {loss(original):.4f}")


def feed_forward(activation):
    layers = [nn.Linear(WIDTH, 4 * WIDTH), activation(), nn.Linear(4 * WIDTH, WIDTH)]
    return nn.Sequential(nn.LayerNorm(WIDTH), *layers)


class CharacterModel(nn.Module):
    """A causal transformer of two pre-norm blocks, on bytes."""

    def __init__(self, activation):
        super().__init__()
        self.embedding = nn.Embedding(256, WIDTH)
        self.positions = nn.Parameter(torch.randn(CONTEXT, WIDTH))
        self.attention = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH)) for _ in range(2)
        )
        self.feed_forward = nn.ModuleList(feed_forward(activation) for _ in range(2))
        self.head = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 256))

    def forward(self, characters):
        h = self.embedding(characters) + self.positions
        for attention, block in zip(self.attention, self.feed_forward, strict=True):
            heads = attention(h).unflatten(2, (3, 4, -1)).permute(2, 0, 3, 1, 4)
            h = h + F.scaled_dot_product_attention(*heads, is_causal=True).transpose(1, 2).flatten(
                2
            )
            h = h + block(h)
        return self.head(h).mT


class DigitModel(nn.Module):
    """A residual MLP of four pre-norm blocks."""

    def __init__(self, activation):
        super().__init__()
        self.embedding = nn.Linear(28 * 28, WIDTH)
        self.blocks = nn.ModuleList(feed_forward(activation) for _ in range(4))
        self.head = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 10))

    def forward(self, pixels):
        h = self.embedding(pixels)
        for block in self.blocks:
            h = h + block(h)
        return self.head(h)


def train(model, inputs, targets, batch, steps, seed):
    optimizer = torch.optim.AdamW(learnable.parameter_groups(model, 0.05))
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 6e-3, total_steps=steps)
    random = torch.Generator().manual_seed(seed)
    for _ in range(steps):
        chosen = torch.randint(len(inputs), (batch,), generator=random)
        optimizer.zero_grad()
        F.cross_entropy(model(inputs[chosen]), targets[chosen]).backward()
        optimizer.step()
        schedule.step()


def compare(build, inputs, targets, held_out, batch, options):
    """The last `held_out` samples are scored, once, after the last step."""
    for family in ("gelu", *PAPERS):
        scores, started = [], time.process_time()
        for seed in SEEDS:
            torch.manual_seed(seed)
            from_paper = options.init == "paper" and family != "gelu"
            model = build(PAPERS[family] if from_paper else nn.GELU)
            if family != "gelu" and not from_paper:
                learnable.replace_activations(model, family)
            train(model, inputs[:-held_out], targets[:-held_out], batch, options.steps, seed)
            with torch.no_grad():
                logits, truth = model(inputs[-held_out:]), targets[-held_out:]
            accuracy = (logits.argmax(1) == truth).float().mean()
            scores.append([F.cross_entropy(logits, truth).item(), 100 * accuracy.item()])
        mean, spread = np.mean(scores, 0), np.std(scores, 0, ddof=1)
        print(
            f"{family}: loss {mean[0]:.3f} ± {spread[0]:.3f}, accuracy {mean[1]:.1f} ± "
            f"{spread[1]:.1f}%, {(time.process_time() - started) / len(SEEDS):.1f} CPU s a seed",
            flush=True,
        )


def text(options):
    paragraphs = dict.fromkeys(" ".join(part.split()) for part in TEXT.split("\n\n"))  # once each
    characters = torch.tensor(list("\n".join(paragraphs).encode()))
    windows = characters.unfold(0, CONTEXT + 1, CONTEXT)
    compare(CharacterModel, windows[:, :-1], windows[:, 1:], len(windows) // 10, 8, options)


def digits(options):
    data = np.load(SAMPLES / "digits.npz")
    pixels = torch.from_numpy(data["images"]).flatten(1) / 255
    compare(DigitModel, pixels, torch.from_numpy(data["labels"]).long(), 1000, 64, options)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (swap, text, digits)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", choices=parts)
    parser.add_argument("--init", choices=("matched", "paper"), default="matched")
    parser.add_argument("--steps", type=int, default=300)
    options = parser.parse_args()
    parts[options.part](options)
    finish()
