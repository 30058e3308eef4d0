"""The manual's examples run, and its links lead somewhere."""

import os
import re
import shlex
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "samples/README.md", *sorted(ROOT.glob("docs/**/*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.M | re.S)
FITS = {"image", "audio", "ct", "pde", "volume", "points", "shape", "inverse", "compare"}
HOW_TOS = [
    pytest.param(page, marks=pytest.mark.slurm, id=f"{page.stem} on Slurm")
    for page in ROOT.glob("docs/howto/*.md")
    if "--slurm" in page.read_text(encoding="utf-8")
] + [pytest.param(page, id=page.stem) for page in sorted(ROOT.glob("docs/howto/*.md"))]


def on_a_small_budget(line):
    program, *arguments = shlex.split(line, comments=True)
    assert program == "inrfit", line
    if not os.environ.get("INRFIT_TEST_SLURM"):
        arguments = [argument for argument in arguments if argument != "--slurm"]
    fits = arguments[0] in FITS and not {"--preview", "--check"} & set(arguments)
    steps = "40" if arguments[0] == "pde" else "20" if "networks.py" in line else "3"
    arguments += ["--set", "pixel_steps=10"] * (arguments[0] == "inverse")
    return arguments + ["--steps", steps] * fits


@pytest.mark.parametrize("page", HOW_TOS)
def test_a_how_to_runs_as_written(page, inrfit):
    shutil.copytree(ROOT / "samples", "samples")
    text, names = page.read_text(encoding="utf-8"), {}
    for language, code in BLOCK.findall(text):
        if language == "python":
            exec(code.replace("range(1000)", "range(3)"), names)
        elif language == "sh":
            for line in code.replace("\\\n", " ").splitlines():
                finished = inrfit(*on_a_small_budget(line))
                assert finished.code == 0, f"{line}\n{finished.err}"
    for promised in re.findall(r"`(runs/[^` ]+)`", text):
        assert Path(promised).exists(), promised


def prose(page):
    return BLOCK.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    titles = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


def test_every_link_leads_somewhere():
    broken = []
    for page in PAGES:
        for link in re.findall(r"\]\((?!https?:)([^) ]+)\)", prose(page)):
            name, _, anchor = link.partition("#")
            target = page.parent / name if name else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {link}")
    assert not broken
