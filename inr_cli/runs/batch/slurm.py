"""Run requests as a Slurm job array, through submitit. Inputs and results must be on a file system
that the nodes share."""

import logging
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from inr_cli import process
from inr_cli.errors import InputError, InrError
from inr_cli.formats.files import cannot_write
from inr_cli.runs.batch.item import Item, attempt
from inr_cli.runs.batch.results import Results
from inr_cli.runs.folder import hashed
from inr_cli.runs.listener import Listener
from inr_cli.runs.resolve import explain_invalid
from inr_cli.runs.setup import Request, Setup
from inr_cli.runs.stop import Stop
from inr_cli.settings import Count, Settings
from inr_cli.tasks.registry import find_task

_GROUP_VALUES = 20_000_000  # some minutes of fitting, so that queueing and start-up are negligible
_LEAST_VALUES = 100_000  # what the smallest run costs, with its files and figure
_MOST_JOBS = 1000  # Slurm's usual MaxArraySize
_VERDICT_SECONDS = 120
_NFS_SECONDS = 90  # a client may cache a missing file for 60 s


class SlurmSettings(Settings):
    partition: str | None = None  # sbatch's --partition
    account: str | None = None  # sbatch's --account
    qos: str | None = None  # sbatch's --qos
    constraint: str | None = None  # sbatch's --constraint
    minutes: Count = 60  # a job's time limit
    cpus: Count = 2  # for each job
    gpus: Count | None = None  # for each job
    memory: str | None = None  # for each job, such as 8G
    parallel: Count = 64  # jobs at once
    group: Count | None = None  # inputs a job; None: by their sizes


def slurm_settings(given: dict[str, Any]) -> SlurmSettings:
    try:
        return SlurmSettings.model_validate(given)
    except ValidationError as error:
        raise explain_invalid(error, SlurmSettings, "--slurm-set") from None


class _Log(Listener):
    def say(self, text: str) -> None:
        print(text, file=sys.stderr, flush=True)


class Group:
    """One job of the array. When it is requeued it skips what is finished and resumes the rest."""

    def __call__(self, requests: list[Request]) -> list[Item]:
        process.tune()
        results, items = Results(requests[0].out_root), []
        for request in requests:
            while (item := attempt(request, _Log())).signal:
                # The fit is saved. Slurm now requeues the job or kills it; it does not say which.
                results.save()
                time.sleep(_VERDICT_SECONDS)
            results.add(item)
            items.append(item)
        results.save()
        return items

    def checkpoint(self, requests: list[Request]) -> Any:
        """submitit calls this on pre-emption or at the time limit."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self, requests)


def _cost(request: Request) -> int:
    count = find_task(request.task).count_values
    try:
        return (
            max(_LEAST_VALUES, count(request.input, request.resolved()))
            if count
            else _GROUP_VALUES // 4
        )
    except InrError:
        return 0  # it will fail in its job, by name


def grouped(requests: Sequence[Request], size: int | None) -> list[list[Request]]:
    costs = [1] * len(requests) if size else [_cost(request) for request in requests]
    capacity = max(size or _GROUP_VALUES, 2 * sum(costs) / _MOST_JOBS)
    groups: list[list[Request]] = []
    load = float("inf")
    for request, cost in zip(requests, costs, strict=True):
        if load + cost > capacity:
            groups.append([])
            load = 0
        groups[-1].append(request)
        load += cost
    return groups


def _without_percent(folder: Path) -> Path:
    """Slurm and submitit both expand %j and the like in this path, and submitit knows no escape.
    So they get a link to it, from the nearest folder above whose path has no % in it."""
    folder = folder.absolute()
    if "%" not in str(folder):
        return folder
    above = next(parent for parent in folder.parents if "%" not in str(parent))
    link = above / f".inrfit-slurm-logs-{hashed(str(folder))}"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if not link.is_symlink():
            link.symlink_to(folder, target_is_directory=True)
    except OSError as error:
        raise cannot_write(link, error) from error
    return link


def _submit(groups: list[list[Request]], settings: SlurmSettings, folder: Path) -> list[Any]:
    try:
        import submitit
    except ImportError:
        raise InputError("--slurm needs the 'cluster' extra: pip install submitit.") from None
    if not shutil.which("sbatch"):
        raise InputError("--slurm found no sbatch here. Run it on a login node, or use --shard.")
    logging.getLogger("submitit").setLevel(logging.ERROR)  # it warns on each poll without sacct
    executor = submitit.SlurmExecutor(_without_percent(folder), max_num_timeout=20)
    named = settings.model_dump(include={"partition", "account", "qos", "constraint"})
    named |= {"gpus_per_node": settings.gpus, "mem": settings.memory}
    executor.update_parameters(
        job_name="inrfit",
        time=settings.minutes,
        cpus_per_task=settings.cpus,
        array_parallelism=settings.parallel,
        additional_parameters={"requeue": True},
        **{key: value for key, value in named.items() if value is not None},
    )
    try:
        return executor.map_array(Group(), groups)
    except RuntimeError as error:
        raise InputError(f"Slurm refused the jobs: {' '.join(str(error).split())[:300]}") from error


def _queued(job_id: str) -> bool:
    """Asks squeue, because submitit's own test needs accounting, which a site may not have."""
    asked = subprocess.run(
        ["squeue", "-h", "-j", job_id], capture_output=True, text=True, check=False
    )
    return bool(asked.stdout.strip()) or (
        asked.returncode != 0 and "Invalid job" not in asked.stderr
    )


def run_on_slurm(
    requests: Sequence[Request], settings: SlurmSettings, stop: Stop, listener: Listener
) -> Iterator[Item]:
    """Yields items as their jobs end. A signal stops the waiting and leaves the jobs running."""
    groups = grouped(requests, settings.group)
    jobs = _submit(groups, settings, requests[0].out_root / "slurm-logs")
    array, waiting = jobs[0].job_id.partition("_")[0], dict(zip(jobs, groups, strict=True))
    listener.say(f"Submitted Slurm job {array}: {len(requests):,} fit(s) in {len(jobs):,} job(s).")
    pause, last_alive = 1.0, time.monotonic()
    while waiting and not stop.signal:
        time.sleep(pause)
        pause = min(10.0, 1.2 * pause)
        last_alive = time.monotonic() if _queued(array) else last_alive
        overdue = time.monotonic() - last_alive > _NFS_SECONDS
        for job in [job for job in waiting if overdue or job.paths.result_pickle.exists()]:
            yield from _collect(job, waiting.pop(job))
    if waiting:
        listener.say(f"The jobs go on, and fill in results.csv. 'scancel {array}' stops them.")


def _collect(job: Any, group: list[Request]) -> list[Item]:
    with suppress(RuntimeError):
        if job.paths.result_pickle.exists():
            return job.result()
    error = f"Its Slurm job ended without a result; see {job.paths.stderr}. Run the command again."
    return [_from_disk(request, error) for request in group]


def _from_disk(request: Request, error: str) -> Item:
    """A job may have finished some of its inputs before it died."""
    with suppress(InrError):
        if run := Setup(request).finished():
            return Item(request, replace(run, reused=False))
    return Item(request, error=error)
