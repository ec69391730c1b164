"""One training run: from data to a checkpoint in a run folder."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from onnxferry.data import Dataset, Samples, load_data
from onnxferry.data.seen import Record, load_record, new_record, run_with_record, save_record, unknown_start
from onnxferry.data.store import PixelStore
from onnxferry.errors import OutputError
from onnxferry.model.runs import CHECKPOINT_NAME, CheckpointHeader, remember_run
from onnxferry.system.cpus import usable_cpus
from onnxferry.system.output_lock import output_lock
from onnxferry.system.progress import Progress, silent
from onnxferry.system.storage import StrPath, writing_to
from onnxferry_train.checkpoint import Checkpoint, checkpoint_id, is_ours, load_checkpoint, save_checkpoint
from onnxferry_train.engine.batches import Batches
from onnxferry_train.engine.distributed import DistributedContext, distributed_context
from onnxferry_train.engine.loop import fit, score
from onnxferry_train.engine.optimisers import optimisers_for
from onnxferry_train.engine.state import STATE_NAME, Saver, TrainingState, require_same_settings
from onnxferry_train.models import ModelSpec
from onnxferry_train.models.pretrained import find_pretrained, is_pretrained
from onnxferry_train.plan import TrainingOptions, make_plan
from onnxferry_train.recipes import Recipe
from onnxferry_train.transfer.fine_tuning import MOST_IMAGES, fit_head, freeze_early_layers
from onnxferry_train.transfer.outliers import add_outlier_score
from onnxferry_train.weights import load_weights, read_state_dict, weights_digest

__all__ = ["TrainingOptions", "check_run_folder", "train"]


def train(
    data: StrPath | Dataset,
    out: StrPath,
    options: TrainingOptions = TrainingOptions(),  # noqa: B008 (frozen)
    *,
    data_dir: StrPath | None = None,
    force: bool = False,
    resume: bool = False,
    progress: Progress = silent,
) -> Checkpoint:
    """Train a model and write its checkpoint into the folder `out`."""
    run = Path(out)
    with distributed_context(options.device) as context, ExitStack() as locks, _repeatable():
        with context.main_rank_first():
            if context.is_main_rank:
                locks.enter_context(output_lock(run))
                check_run_folder(run, force or resume)
            dataset = load_data(data, data_dir, progress)
        spec, recipe = make_plan(dataset, options)
        settings = _settings(dataset, spec, recipe, options, context)
        record = _record(dataset, recipe, options.weights)
        if resume and not force and (run / CHECKPOINT_NAME).exists() and not (run / STATE_NAME).exists():
            finished = load_checkpoint(run)
            require_same_settings(finished.settings, settings, run / CHECKPOINT_NAME)
            return finished
        torch.manual_seed(options.seed)
        with context.main_rank_first():
            module = _starting_module(spec, options.weights)
        if context.is_main_rank:
            with writing_to(run):
                run.mkdir(parents=True, exist_ok=True)
        module.to(context.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        saver = Saver(run / STATE_NAME, settings, context.is_main_rank)
        state = _trained(module, dataset, spec, recipe, options.seed, context, saver, resume, progress)
        module.to("cpu", memory_format=torch.contiguous_format).requires_grad_()  # type: ignore[call-overload]
        identity = checkpoint_id(module, settings)
        checkpoint = Checkpoint(
            module,
            spec,
            state.history,
            state.best_epoch,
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


def _record(dataset: Dataset, recipe: Recipe, weights: StrPath | None) -> Record:
    """The images that the new weights will have seen, with those of a run that they start from."""
    earlier = [_seen_by(Path(weights), dataset)] if weights else []
    if recipe.trains_on_validation:
        return new_record({"training": dataset.train + dataset.validation}, earlier)
    return new_record({"training": dataset.train, "validation": dataset.validation}, earlier)


def _seen_by(weights: Path, dataset: Dataset) -> Record:
    start = CheckpointHeader.read(weights)
    run = run_with_record(start.id, weights.parent) if start else None
    if start and run and (record := load_record(run, start.id)) is not None:
        return record
    if start and start.trained_on == dataset.fingerprint:
        is_same_test = dataset.has_test_split(start.test_split)
        return new_record({"training": dataset.train + dataset.validation if is_same_test else dataset.split("all")})
    return unknown_start()


def _starting_module(spec: ModelSpec, weights: StrPath | None) -> nn.Module:
    published = find_pretrained(spec.name) if is_pretrained(spec.name) else None
    if published and not weights:
        return published.build(len(spec.labels), spec.preprocessing, download=True, **spec.options)
    module = spec.build()
    if weights:
        new_head = published.head(module) if published else None
        load_weights(module, read_state_dict(Path(weights)), Path(weights), skip=new_head)
    return module


def _trained(
    module: nn.Module,
    dataset: Dataset,
    spec: ModelSpec,
    recipe: Recipe,
    seed: int,
    context: DistributedContext,
    saver: Saver,
    resume: bool,
    progress: Progress,
) -> TrainingState:
    def batches(samples: Samples) -> Batches:
        return Batches(PixelStore(samples, spec.preprocessing, progress), spec.preprocessing, context.device)

    freeze_early_layers(module, recipe.frozen_share or 0)
    state = TrainingState(module, optimisers_for(module, recipe))
    validation = batches(dataset.validation.take(slice(0 if recipe.trains_on_validation else None)))
    if recipe.epochs == 0:
        training = batches(dataset.train.balanced(MOST_IMAGES))
        state.history, state.best_epoch = [fit_head(module, spec.task, training, progress)], 1
    else:
        training = batches(dataset.train + dataset.validation if recipe.trains_on_validation else dataset.train)
        if resume and saver.path.exists():
            state.restore(saver.path, saver.settings)
        elif recipe.frozen_share is not None:
            few = training if len(training) <= MOST_IMAGES else batches(dataset.train.balanced(MOST_IMAGES))
            fit_head(module, spec.task, few, progress)
        fit(state, spec.task, training, validation, recipe, seed, context, saver, progress)
    if recipe.outlier_score:
        add_outlier_score(module, training, seed)
    # After the last change to the weights, and through the whole model.
    loss, accuracy, _ = score(module, spec.task, validation)
    kept = state.best_epoch - 1
    state.history[kept] = replace(state.history[kept], validation_loss=loss, validation_accuracy=accuracy)
    return state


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


def _settings(
    dataset: Dataset, spec: ModelSpec, recipe: Recipe, options: TrainingOptions, context: DistributedContext
) -> dict[str, Any]:
    """What must stay the same for a run to resume, as it reads back from JSON."""
    settings = {
        "data": dataset.fingerprint,
        "labels or splits": dataset.labelling_fingerprint,
        "starting weights": weights_digest(read_state_dict(Path(options.weights))) if options.weights else None,
        "model": asdict(spec),
        "recipe": {"name": options.recipe, **asdict(recipe)},
        "seed": options.seed,
        "number of processes": context.size,
    }
    return dict(json.loads(json.dumps(settings)))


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
