"""From a plan to a trained model: choose between backbones, fit a head, and fine-tune if that helps."""

import logging
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import nn

from onnxferry.errors import DownloadError
from onnxferry.system.storage import StrPath
from onnxferry_train.checkpoint import Checkpoint
from onnxferry_train.engine.batches import Batches
from onnxferry_train.engine.job import TrainingJob, on_cpu
from onnxferry_train.engine.loop import fit, logits_of, score, score_logits
from onnxferry_train.engine.optimisers import freeze_early_layers, optimisers_for
from onnxferry_train.engine.state import Saver, TrainingState
from onnxferry_train.models import ModelSpec
from onnxferry_train.models.head import head_of
from onnxferry_train.models.pretrained import find_pretrained, is_pretrained
from onnxferry_train.plan import Plan
from onnxferry_train.recipes import Recipe
from onnxferry_train.transfer.features import Outputs, features_of, reported
from onnxferry_train.transfer.outliers import add_outlier_score
from onnxferry_train.transfer.paired import ENOUGH_TO_COMPARE, is_clearly_better, is_shown_as_accurate
from onnxferry_train.transfer.probe import Probe, probe_samples, validate
from onnxferry_train.transfer.prototypes import add_prototypes
from onnxferry_train.weight_files import WeightFile
from onnxferry_train.weights import load_weights

_MISTAKES_TO_SHOW_A_GAIN = 30

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Fitted:
    """A trained model, before its outlier score."""

    checkpoint: Checkpoint
    training: Batches
    """Of `probe_samples`, if the model is pretrained."""
    validation: Batches
    probe: Probe | None = None
    """If the model is that probe's, whose features are known."""

    @classmethod
    def of(cls, probe: Probe, choices: list[str]) -> "Fitted":
        checkpoint = Checkpoint(probe.module, probe.spec, [probe.epoch], 1, choices=choices)
        return cls(checkpoint, probe.training, probe.validation, probe)


def fit_model(plan: Plan, job: TrainingJob, saver: Saver) -> Fitted:
    if not is_pretrained(plan.spec.name):
        return _from_scratch(plan, job, saver)
    probe, choices = _chosen_probe(plan, job)
    kept = Fitted.of(probe, choices)
    if plan.recipe.epochs == 0:
        return kept
    if not job.context.agreed(_is_worth_fine_tuning(probe, plan.recipe)):
        choices.append("A new head alone makes too few mistakes for fine-tuning to show a gain, so none was tried.")
        return kept
    return _fine_tuned(kept, probe, plan.recipe, job, saver)


def train_as_planned(plan: Plan, job: TrainingJob, saver: Saver) -> Checkpoint:
    return finish(fit_model(plan, job, saver), job, plan.is_for_npu, plan.recipe.outlier_score)


def finish(fitted: Fitted, job: TrainingJob, is_for_npu: bool, outlier_score: bool = True) -> Checkpoint:
    """Add the outlier score, and then measure the weights as they will be saved."""
    checkpoint = fitted.checkpoint
    module, spec = job.on_device(checkpoint.module), checkpoint.spec
    outlier_score &= not spec.multi_label  # It would move every tag's probability.
    if outlier_score and is_pretrained(spec.name) and isinstance(head_of(module)[1], nn.Linear) and not is_for_npu:
        features, validated = _features(module, fitted, job)
        spec = replace(spec, prototypes=add_prototypes(module, features, fitted.training.targets))
        digests = (probe_samples(job.data) + job.data.validation).identities.fingerprints["digest"].tolist()
        known = torch.cat([features, validated.features]).cpu().numpy()
        checkpoint = replace(checkpoint, features=dict(zip(digests, known, strict=True)))
        # The prototypes move all of an image's logits alike, so the figures from before them hold.
        loss, accuracy, _ = score_logits(spec.task, validated.logits, fitted.validation.targets)
    else:
        if outlier_score:
            add_outlier_score(module, fitted.training, spec.preprocessing, job.seed)
        loss, accuracy, _ = score(module, spec.task, fitted.validation)
    history = [
        replace(epoch, validation_loss=loss, validation_accuracy=accuracy)
        if epoch.number == checkpoint.best_epoch
        else epoch
        for epoch in checkpoint.history
    ]
    return replace(checkpoint, module=on_cpu(module), spec=spec, history=history)


def _features(module: nn.Module, fitted: Fitted, job: TrainingJob) -> tuple[torch.Tensor, Outputs]:
    """Of the training images, and the outputs for the validation images."""
    if fitted.probe:
        return fitted.probe.features, fitted.probe.on_validation
    training = features_of(module, reported(fitted.training, job.progress))
    return training, validate(module, fitted.validation, job)


def starting_module(spec: ModelSpec, weights: StrPath | None, job: TrainingJob) -> nn.Module:
    torch.manual_seed(job.seed)
    published = find_pretrained(spec.name) if is_pretrained(spec.name) else None
    if published and not weights:
        with job.context.main_rank_first():
            return job.on_device(published.build(len(spec.labels), spec.preprocessing, download=True, **spec.options))
    module = spec.build()
    if weights:
        file = WeightFile.read(Path(weights))
        if published:
            load_weights(module, file, published.head(module), lambda given: published.adapt(given, module))
        else:
            load_weights(module, file)
    return job.on_device(module)


def _from_scratch(plan: Plan, job: TrainingJob, saver: Saver) -> Fitted:
    spec, recipe, data = plan.spec, plan.recipe, job.data
    module = starting_module(spec, plan.weights, job)
    validation = job.batches(
        data.validation.take(slice(0 if recipe.trains_on_validation else None)), spec.preprocessing
    )
    training = job.batches(
        data.train + data.validation if recipe.trains_on_validation else data.train, spec.preprocessing
    )
    state = _run_loop(module, spec, recipe, training, validation, job, saver)
    return Fitted(Checkpoint(module, spec, state.history, state.best_epoch), training, validation)


def _chosen_probe(plan: Plan, job: TrainingJob) -> tuple[Probe, list[str]]:
    """The planned model's, or the much faster one's if the data shows that it is as accurate."""
    fit_strong = partial(Probe.fit, starting_module(plan.spec, plan.weights, job), plan.spec, job)
    if plan.faster is None:
        return fit_strong(), []
    if (count := len(job.data.train) + len(job.data.validation)) < ENOUGH_TO_COMPARE:
        return fit_strong(), [f"{count:,} images are too few to show that a faster model is as accurate."]
    try:
        fast = Probe.fit(starting_module(plan.faster, None, job), plan.faster, job)
    except DownloadError:
        _log.warning("Cannot get the weights of the faster %s, so it was not tried.", plan.faster.name)
        return fit_strong(), []
    right, targets = fast.held_out
    strata = plan.spec.task.strata(targets)
    found = f"On {len(targets):,} held-out images, the much faster {fast.spec.name} got {right.mean():.1%} right"
    if job.context.agreed(is_shown_as_accurate(right, np.ones_like(right), strata)):
        return fast, [f"{found}, which shows that it is within a point of any model."]
    strong = fit_strong()
    reference = strong.held_out[0]
    scores = f"{found} and {strong.spec.name} {reference.mean():.1%}"
    if job.context.agreed(is_shown_as_accurate(right, reference, strata)):
        return fast, [f"{scores}, which shows that it is within a point."]
    return strong, [f"{scores}, which does not show that it is within a point."]


def _is_worth_fine_tuning(probe: Probe, recipe: Recipe) -> bool:
    if recipe.fine_tunes_from is None:
        return True
    mistakes = int((~probe.right_on_validation).sum())
    return mistakes >= _MISTAKES_TO_SHOW_A_GAIN or (
        mistakes >= 2 and 1 - probe.held_out[0].mean() >= recipe.fine_tunes_from
    )


def _fine_tuned(head_only: Fitted, probe: Probe, recipe: Recipe, job: TrainingJob, saver: Saver) -> Fitted:
    """`head_only`, unless fine-tuning was asked for or does clearly better on the validation images."""
    module, spec, checkpoint = probe.module, probe.spec, head_only.checkpoint
    was_right = probe.right_on_validation
    before = {name: tensor.clone() for name, tensor in module.state_dict().items()}
    freeze_early_layers(module, recipe)
    is_whole = len(probe_samples(job.data)) == len(job.data.train)
    training = probe.training if is_whole else job.batches(job.data.train, spec.preprocessing)
    state = _run_loop(module, spec, recipe.for_layers_of(module), training, probe.validation, job, saver)
    tuned = replace(checkpoint, history=state.history, best_epoch=state.best_epoch)
    if recipe.fine_tunes_from is None:
        return replace(head_only, checkpoint=tuned, probe=None)
    answers = spec.task.answers(logits_of(module, probe.validation))
    right = np.asarray(spec.task.same(answers, probe.validation.targets).cpu())
    scores = f"{right.mean():.1%} of the validation images right, against {was_right.mean():.1%} for a new head alone"
    if job.context.agreed(is_clearly_better(right, was_right)):
        checkpoint.choices.append(f"Fine-tuning got {scores}.")
        return replace(head_only, checkpoint=tuned, probe=None)
    module.load_state_dict(before)
    checkpoint.choices.append(f"Fine-tuning was undone: it got {scores}.")
    return head_only


def _run_loop(
    module: nn.Module,
    spec: ModelSpec,
    recipe: Recipe,
    training: Batches,
    validation: Batches,
    job: TrainingJob,
    saver: Saver,
) -> TrainingState:
    state = TrainingState(module, optimisers_for(module, recipe))
    saver.restore(state)
    fit(state, spec.task, training, validation, recipe, job, saver)
    return state
