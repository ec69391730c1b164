"""One training run: from data to a checkpoint in a run folder."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from onnxferry.cpus import usable_cpus
from onnxferry.data import Dataset, Samples, load_data
from onnxferry.data.seen import Record, load_record, new_record, save_record
from onnxferry.data.store import PixelStore
from onnxferry.errors import OutputError
from onnxferry.output_lock import output_lock
from onnxferry.progress import Progress, silent
from onnxferry.runs import CHECKPOINT_NAME, CheckpointHeader, remember_run
from onnxferry.storage import StrPath, writing_to
from onnxferry_train.batches import Batches
from onnxferry_train.checkpoint import Checkpoint, checkpoint_id, is_ours, load_checkpoint, save_checkpoint
from onnxferry_train.heads import head_of
from onnxferry_train.loop import fit, new_state, score
from onnxferry_train.models import ModelSpec, pretrained
from onnxferry_train.plan import TrainingOptions, make_plan
from onnxferry_train.recipes import Recipe
from onnxferry_train.state import STATE_NAME, Saver, TrainingState, require_same_settings
from onnxferry_train.strangers import lower_logits_for_strangers
from onnxferry_train.team import Team, join_team
from onnxferry_train.transfer import MOST_IMAGES, fit_head, freeze_early_layers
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
    with join_team(options.device) as team, ExitStack() as locks, _repeatable():
        with team.in_turn():
            if team.leads:
                locks.enter_context(output_lock(run))
                check_run_folder(run, force or resume)
            dataset = load_data(data, data_dir, progress)
        spec, recipe = make_plan(dataset, options)
        settings = _settings(dataset, spec, recipe, options, team)
        record = _record(dataset, recipe, options.weights)
        if resume and not force and (run / CHECKPOINT_NAME).exists() and not (run / STATE_NAME).exists():
            finished = load_checkpoint(run)
            require_same_settings(finished.settings, settings, run / CHECKPOINT_NAME)
            return finished
        torch.manual_seed(options.seed)
        with team.in_turn():
            module = _starting_module(spec, options.weights)
        if team.leads:
            with writing_to(run):
                run.mkdir(parents=True, exist_ok=True)
        module.to(team.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        saver = Saver(run / STATE_NAME, settings, team.leads)
        state = _trained(module, dataset, spec, recipe, options.seed, team, saver, resume, progress)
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
        if team.leads:
            save_record(run, identity, record)  # First, so that no checkpoint is ever without it.
            remember_run(run, identity)
            save_checkpoint(checkpoint, run / CHECKPOINT_NAME)
            (run / STATE_NAME).unlink(missing_ok=True)
        return checkpoint


def _record(dataset: Dataset, recipe: Recipe, weights: StrPath | None) -> Record:
    """The images that the new weights will have seen, with those of a run that they start from."""
    start = CheckpointHeader.read(Path(weights)) if weights else None
    inherited = load_record(Path(weights).parent, start.id) if weights and start else None
    earlier = [] if inherited is None else [inherited]
    if recipe.plain:
        return new_record({"training": dataset.train + dataset.validation}, earlier)
    return new_record({"training": dataset.train, "validation": dataset.validation}, earlier)


def _starting_module(spec: ModelSpec, weights: StrPath | None) -> nn.Module:
    is_pretrained = pretrained.is_pretrained(spec.name)
    if is_pretrained and not weights:
        return pretrained.build(spec.name, len(spec.labels), spec.preprocessing, download=True, **spec.options)
    module = spec.build()
    if weights:
        new_head = head_of(module)[0] if is_pretrained else None
        load_weights(module, read_state_dict(Path(weights)), Path(weights), skip=new_head)
    return module


def _trained(
    module: nn.Module,
    dataset: Dataset,
    spec: ModelSpec,
    recipe: Recipe,
    seed: int,
    team: Team,
    saver: Saver,
    resume: bool,
    progress: Progress,
) -> TrainingState:
    def batches(samples: Samples) -> Batches:
        return Batches(PixelStore(samples, spec.preprocessing, progress), spec.preprocessing, team.device)

    freeze_early_layers(module, recipe.frozen_share or 0)
    state = new_state(module, recipe)
    validation = batches(dataset.validation.take(slice(0 if recipe.plain else None)))
    if recipe.epochs == 0:
        training = batches(dataset.train.balanced(MOST_IMAGES))
        state.history, state.best_epoch = [fit_head(module, training, progress)], 1
    else:
        training = batches(dataset.train + dataset.validation if recipe.plain else dataset.train)
        if resume and saver.path.exists():
            state.restore(saver.path, saver.settings)
        elif recipe.frozen_share is not None:
            few = training if len(training) <= MOST_IMAGES else batches(dataset.train.balanced(MOST_IMAGES))
            fit_head(module, few, progress)
        fit(state, training, validation, recipe, seed, team, saver, progress)
    if not recipe.plain:
        lower_logits_for_strangers(module, training, seed)
    # After the last change to the weights, and through the whole model.
    loss, accuracy, _ = score(module, validation)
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
    dataset: Dataset, spec: ModelSpec, recipe: Recipe, options: TrainingOptions, team: Team
) -> dict[str, Any]:
    """What must stay the same for a run to resume, as it reads back from JSON."""
    settings = {
        "data": dataset.fingerprint,
        "labels or splits": dataset.labelling_fingerprint,
        "starting weights": weights_digest(read_state_dict(Path(options.weights))) if options.weights else None,
        "model": asdict(spec),
        "recipe": {"name": options.recipe, **asdict(recipe)},
        "seed": options.seed,
        "number of processes": team.size,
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
