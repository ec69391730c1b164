"""One training run: from data to a checkpoint in a run folder."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import torch

from onnxferry.data import Dataset, load_data
from onnxferry.data.seen import Record, load_record, new_record, run_with_record, save_record, unknown_start
from onnxferry.errors import OutputError
from onnxferry.model.runs import CHECKPOINT_NAME, CheckpointHeader, remember_run
from onnxferry.system.cpus import usable_cpus
from onnxferry.system.output_lock import output_lock
from onnxferry.system.progress import Progress, silent
from onnxferry.system.storage import StrPath
from onnxferry_train.checkpoint import Checkpoint, checkpoint_id, is_ours, load_checkpoint, save_checkpoint
from onnxferry_train.engine.distributed import distributed_context
from onnxferry_train.engine.job import TrainingJob
from onnxferry_train.engine.state import STATE_NAME, Saver, require_same_settings
from onnxferry_train.fitting import train_as_planned
from onnxferry_train.plan import Plan, TrainingOptions, make_plan
from onnxferry_train.weight_files import WeightFile
from onnxferry_train.weights import weights_digest

__all__ = ["TrainingOptions", "check_run_folder", "train"]


@dataclass(frozen=True)
class Method:
    """How a run comes by its model."""

    fit: Callable[[Plan, TrainingJob, Saver], Checkpoint]
    settings: Mapping[str, Any] = field(default_factory=dict)
    """What must also stay the same for the run to resume."""
    seen_before: Callable[[Dataset], Sequence[Record]] = lambda data: ()
    """The images that any model that it learns from has seen."""


AS_PLANNED = Method(train_as_planned)


def train(
    data: StrPath | Dataset,
    out: StrPath,
    options: TrainingOptions = TrainingOptions(),  # noqa: B008 (frozen)
    *,
    data_dir: StrPath | None = None,
    force: bool = False,
    resume: bool = False,
    progress: Progress = silent,
    method: Method = AS_PLANNED,
) -> Checkpoint:
    """Train a model and write its checkpoint into the folder `out`."""
    run = Path(out)
    with distributed_context(options.device) as context, ExitStack() as locks, _repeatable():
        with context.main_rank_first():
            if context.is_main_rank:
                locks.enter_context(output_lock(run))
                check_run_folder(run, force or resume)
            dataset = load_data(data, data_dir, progress, options.multi_label)
        plan, job = make_plan(dataset, options), TrainingJob(dataset, options.seed, context, progress)
        settings = dict(json.loads(json.dumps({**_settings(plan, options.recipe, job), **method.settings})))
        record = _record(dataset, plan, method.seen_before(dataset))
        if resume and not force and (run / CHECKPOINT_NAME).exists() and not (run / STATE_NAME).exists():
            finished = load_checkpoint(run)
            require_same_settings(finished.settings, settings, run / CHECKPOINT_NAME)
            return finished
        trained = method.fit(plan, job, Saver(run / STATE_NAME, settings, context.is_main_rank, resume))
        identity = checkpoint_id(trained.module, settings)
        checkpoint = replace(
            trained,
            trained_on=dataset.fingerprint,
            named_set=dataset.named_set,
            settings=settings,
            test_split=dataset.test_fingerprint,
            id=identity,
        )
        if context.is_main_rank:
            save_record(run, identity, record)  # First, so that no checkpoint is ever without it.
            remember_run(run, identity)
            save_checkpoint(checkpoint, run / CHECKPOINT_NAME)
            (run / STATE_NAME).unlink(missing_ok=True)
        return checkpoint


def _record(dataset: Dataset, plan: Plan, earlier: Sequence[Record]) -> Record:
    """The images that the new weights will have seen, with those of a run that they start from."""
    earlier = [*earlier, seen_by(Path(plan.weights), dataset)] if plan.weights else earlier
    if plan.recipe.trains_on_validation:
        return new_record({"training": dataset.train + dataset.validation}, earlier)
    return new_record({"training": dataset.train, "validation": dataset.validation}, earlier)


def seen_by(weights: Path, dataset: Dataset) -> Record:
    start = CheckpointHeader.read(weights)
    run = run_with_record(start.id, weights.parent) if start else None
    if start and run and (record := load_record(run, start.id)) is not None:
        return record
    if start and start.trained_on == dataset.fingerprint:
        is_same_test = dataset.has_test_split(start.test_split)
        return new_record({"training": dataset.train + dataset.validation if is_same_test else dataset.split("all")})
    return unknown_start()


def check_run_folder(run: Path, may_replace: bool) -> None:
    """Refuse, before any work, a folder in which training would overwrite something."""
    if run.exists() and not run.is_dir():
        raise OutputError(f"{run} is a file; --out needs a folder.")
    for name, advice in (
        (STATE_NAME, "an unfinished run: continue it with --resume, or start again with --force"),
        (CHECKPOINT_NAME, "a trained checkpoint: replace it with --force, or give another --out"),
    ):
        if (run / name).exists() and not is_ours(run / name):
            raise OutputError(f"{run / name} was not written by onnxferry, so it stays: give another --out.")
        if (run / name).exists() and not may_replace:
            raise OutputError(f"{run} holds {advice}.")


def _settings(plan: Plan, recipe_name: str, job: TrainingJob) -> dict[str, Any]:
    """What must stay the same for a run to resume."""
    return {
        "data": job.data.fingerprint,
        "labels or splits": job.data.labelling_fingerprint,
        "starting weights": _identity(WeightFile.read(Path(plan.weights))) if plan.weights else None,
        "model": [asdict(spec) for spec in (plan.spec, plan.faster) if spec],
        "recipe": {"name": recipe_name, **asdict(plan.recipe)},
        "seed": job.seed,
        "number of processes": job.context.size,
    }


def _identity(file: WeightFile) -> str:
    return weights_digest(file.tensors) + (file.choice or "")


@contextmanager
def _repeatable() -> Iterator[None]:
    """Make one seed give one result, and leave the caller's generator and threads as they were."""
    threads = torch.get_num_threads()
    torch.set_num_threads(min(threads, usable_cpus()))
    try:
        with torch.random.fork_rng(devices=[]), torch.backends.cudnn.flags(enabled=True, deterministic=True):
            yield
    finally:
        torch.set_num_threads(threads)
