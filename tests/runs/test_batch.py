import csv
import itertools
import json
import multiprocessing
import shutil
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from PIL import Image

from inr_cli.runs.batch import local, slurm
from inr_cli.runs.batch.item import attempt
from inr_cli.runs.listener import Listener
from inr_cli.runs.setup import Request
from inr_cli.runs.stop import Stop

pytestmark = pytest.mark.usefixtures("no_figures")


@pytest.fixture
def folder(tmp_path):
    """Four pictures, of which three share a name and two are equal, and one corrupt file."""
    for seed, name in enumerate(["a/x.png", "b/x.png", "b/y.JPG"]):
        path = tmp_path / "in" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.random.default_rng(seed).integers(0, 256, (16, 16), np.uint8)).save(path)
    shutil.copy(tmp_path / "in/a/x.png", tmp_path / "in/x.png")
    (tmp_path / "in/bad.png").write_bytes(b"\x89PNG\r\n\x1a\n...")
    (tmp_path / "in/notes.txt").write_text("not an input")
    (tmp_path / "in/._x.png").write_text("not an input")
    return tmp_path / "in"


def rows(root):
    with (Path(root) / "results.csv").open() as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("jobs", [1, 2])
def test_one_bad_input_fails_alone_and_a_rerun_skips_the_rest(inrfit, folder, jobs):
    done = inrfit("image", "in", "--jobs", jobs)
    assert done.code == 1 and "in/bad.png" in done.err and "4 of 5 reached the target" in done.out
    table = rows("runs")
    assert sorted(row["status"] for row in table) == ["done"] * 4 + ["failed"]
    assert len({row["folder"] for row in table if row["folder"]}) == 3
    again = inrfit("image", "in", "--json")
    assert "4 were already finished" in again.err and rows("runs") == table
    lines = [json.loads(line) for line in again.out.splitlines()]
    assert sorted(line["input"]["path"] for line in lines) == sorted(row["input"] for row in table)


def test_shards_cover_every_input_once_and_share_one_table(inrfit, folder):
    lines = [inrfit("image", "in/**/x.png", "--shard", f"{k}/4", "--json").out for k in range(4)]
    assert [len(text.splitlines()) for text in lines] == [1, 1, 1, 0]
    assert [row["status"] for row in rows("runs")] == ["done"] * 3


def test_a_manifest_is_a_product(inrfit, folder):
    text = (
        "task: image\ninputs: [a, b/x.png]\nmodels: [lrnn, siren]\nseeds: [0, 1]\nout_root: out\n"
    )
    (folder / "m.yaml").write_text(text + "settings:\n- {params: 200}\n- {model.depth: 1}")
    assert inrfit("batch", "in/m.yaml", "--steps", 12).code == 0
    table = rows("in/out")
    assert (
        len({(r["input"], r["model"], r["seed"], r["settings"]) for r in table}) == len(table) == 16
    )
    assert all(int(r["parameters"]) <= 200 for r in table if "params" in r["settings"])
    (folder / "m.yaml").write_text("task: image\ninput: a")
    assert "Did you mean 'inputs'" in inrfit("batch", "in/m.yaml").err


def test_a_process_that_dies_costs_one_input(folder, tmp_path):
    paths = [folder / "a/x.png", folder / "b/x.png", folder / "b/y.JPG"]
    requests = [Request("image", path, out_root=tmp_path / "runs") for path in paths]
    requests[0] = Request(
        "image",
        paths[0],
        flags={"single": True, "time": 99, "target_psnr": None},
        out_root=tmp_path / "runs",
    )
    items = local.run_here(requests, 2, Stop(), Listener())
    statuses = [next(items).status]
    min(multiprocessing.active_children(), key=lambda child: child._identity).kill()
    assert sorted(statuses + [item.status for item in items]) == ["done", "done", "failed"]


def test_short_fits_are_grouped(folder):
    requests = [Request("image", folder / "x.png")] * 450
    assert [len(group) for group in slurm.grouped(requests, None)] == [200, 200, 50]
    assert len(slurm.grouped(requests * 10, 1)) <= 1000


@pytest.mark.slurm
def test_on_slurm(inrfit, folder):
    done = inrfit("image", "in", "--slurm", "--slurm-set", "group=3", "--slurm-set", "cpus=1")
    assert done.code == 1 and "in 2 job(s)" in done.err
    assert sorted(row["status"] for row in rows("runs")) == ["done"] * 4 + ["failed"]


@pytest.mark.slurm
def test_a_pre_empted_job_is_requeued_and_resumes(folder, tmp_path):
    flags = [
        "--single",
        "--time",
        "30",
        "--set",
        "target_psnr=null",
        "--slurm",
        "--slurm-set",
        "cpus=1",
    ]
    command = [sys.executable, "-m", "inr_cli", "image", folder / "x.png", *flags]
    with subprocess.Popen(command, cwd=tmp_path) as process:
        deadline = time.monotonic() + 200
        while not list(tmp_path.glob("runs/*/checkpoint.safetensors")):
            assert time.monotonic() < deadline
            time.sleep(0.5)
        job = subprocess.check_output(["squeue", "-h", "-o", "%i"], text=True).strip()
        subprocess.run(["scancel", "--signal=USR2", job], check=True)  # what pre-emption sends
        while process.poll() is None:  # Slurm holds a requeued job back for two minutes
            assert time.monotonic() < deadline + 200
            subprocess.run(
                ["scontrol", "update", f"JobId={job}", "StartTime=now"], capture_output=True
            )
            time.sleep(2)
    log = "".join(path.read_text() for path in tmp_path.glob("runs/slurm-logs/*log*"))
    assert process.returncode == 0 and "Requeued" in log and "Resuming" in log


def test_a_stop_reaches_other_processes_without_a_signal_and_they_save(folder, tmp_path):
    endless = {"single": True, "time": 99, "target_psnr": None}
    requests = [
        Request("image", folder / name, flags=endless, out=tmp_path / name[0], figure=False)
        for name in ("a/x.png", "b/x.png")
    ]
    stop = Stop()

    def stop_once_both_run():
        while not all((request.out / ".unfinished").exists() for request in requests):
            time.sleep(0.05)
        stop.signal = signal.SIGINT

    threading.Thread(target=stop_once_both_run, daemon=True).start()
    items = list(local.run_here(requests, 2, stop, Listener()))
    assert [item.run.report["stop_reason"] for item in items] == ["interrupted"] * 2


@pytest.mark.parametrize("late", [True, False])
def test_a_slurm_result_that_is_late_or_lost_spoils_no_finished_run(
    folder, tmp_path, monkeypatch, late
):
    request = Request("image", folder / "x.png", out_root=tmp_path / "runs")
    item, polls = attempt(request), iter([False, False, late, late, False])
    job = Mock(job_id="7_0", **{"paths.result_pickle.exists": lambda: next(polls)})
    job.result.return_value = [item]
    monkeypatch.setattr(slurm, "_submit", lambda *_: [job])
    monkeypatch.setattr(slurm, "_queued", lambda _: False)
    monkeypatch.setattr(slurm, "time", Mock(monotonic=itertools.count(0, 20).__next__))
    (found,) = slurm.run_on_slurm([request], slurm.SlurmSettings(), Stop(), Listener())
    assert found.status == "done" and job.result.called == late


def test_the_parent_of_several_jobs_opens_no_cuda_context(inrfit, samples, monkeypatch):
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    monkeypatch.setattr("inr_cli.kernels.devices._why_unusable", probe := Mock())
    monkeypatch.setattr("torch.cuda.mem_get_info", probe)
    flags = (
        "--models",
        "lrnn,siren",
        "--seeds",
        1,
        "--set",
        "max_side=16",
        "--steps",
        3,
        "--jobs",
        2,
    )
    done = inrfit("compare", "image", samples / "cameraman.png", *flags)
    assert done.code == 0 and not probe.called


def test_slurm_gets_a_log_folder_that_it_does_not_expand(tmp_path):
    from submitit.core.utils import JobPaths

    wanted = tmp_path / "50%jitter" / "slurm-logs"
    given = slurm._without_percent(wanted)
    assert "%" not in str(given) and given == slurm._without_percent(wanted)
    assert JobPaths(given, "12").stdout.resolve().parent == wanted.resolve()
