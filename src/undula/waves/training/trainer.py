"""The training run: steps, validation and checkpoints."""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader

from undula.errors import UndulaError
from undula.files import check_output, claiming, make_folder, write_together, writing
from undula.runtime.devices import choose_device
from undula.runtime.processes import Processes, joining
from undula.waves import pretrained
from undula.waves.config import ModelConfig, Resources, TrainingConfig
from undula.waves.model import HiddenWaves
from undula.waves.photos import Photos
from undula.waves.pixels import capped_psnr, centre_square, from_bytes, to_bytes
from undula.waves.training import checkpoint
from undula.waves.training.batches import Batches, split
from undula.waves.training.checkpoint import CHECKPOINT, Checkpoint, Record, Validation
from undula.waves.training.learner import Learner, learning_rate

SAMPLE_PHOTOS = 6
OUTPUTS = (pretrained.WEIGHTS, pretrained.CONFIG, *checkpoint.PROGRESS)
UNFINISHED = "unfinished"
"""The folder in which a run that replaces a model works, so that the model outlives a Ctrl-C."""

Observer = Callable[[Record, int], None]
"""Told the record and the run's length in steps: at the start, and after every step."""


@dataclass(frozen=True)
class TrainingResult:
    psnr: float
    """Of the saved model, on the held-out photos."""
    best_step: int
    steps: int
    parameters: int
    latent_size: int
    """Of a validation image."""
    images: int
    held_out: int
    skipped: list[str]
    """Why each unreadable image was passed over."""
    seconds: float


def train(
    data: Sequence[Path],
    folder: Path,
    model: ModelConfig,
    training: TrainingConfig,
    resources: Resources | None = None,
    *,
    force: bool = False,
    observer: Observer | None = None,
) -> TrainingResult:
    """Train on the images at `data`, keeping in `folder` the model that validates best.

    A run that `folder` already holds is resumed, unless `force` starts it again. A model that is
    there stays until the run that replaces it has ended.
    """
    resources = resources or Resources()
    with joining(choose_device(resources.device)) as processes, ExitStack() as claims:
        run = _Run(Photos(data), folder, model, training, resources, processes)
        run.begin(force, claims)
        run.finish(observer if observer and processes.leads else lambda record, steps: None)
        if run.folder != folder:
            run.move_to(folder)
    best, side = run.record.best, model.image_side
    return TrainingResult(
        psnr=best.psnr,
        best_step=best.step,
        steps=run.steps,
        parameters=sum(weight.numel() for weight in run.model.parameters()),
        latent_size=model.latent_size(side, side),
        images=len(run.photos),
        held_out=len(run.held_out),
        skipped=sorted(run.record.skipped.values()),
        seconds=run.record.seconds,
    )


class _Run:
    def __init__(
        self,
        photos: Photos,
        folder: Path,
        model: ModelConfig,
        training: TrainingConfig,
        resources: Resources,
        processes: Processes,
    ) -> None:
        self.photos, self.folder, self.training = photos, folder, training
        self.resources, self.processes = resources, processes
        share = processes.share(training.batch_size)
        learning, self.held_out = split(photos, training.held_out)
        self.batches = Batches(photos, learning, training, training.crop * model.patch, share)
        epoch_steps = len(learning) / training.batch_size
        self.steps = training.steps or math.ceil(training.epochs * epoch_steps)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(training.seed)
            self.model = HiddenWaves(model).to(processes.device, torch.float32)
        self.model.recompute = resources.recompute
        self.learner = Learner(self.model, training, processes, resources.micro_batch)
        settings: dict[str, Any] = asdict(model) | asdict(training)
        settings["precision"] = str(self.learner.precision).removeprefix("torch.")
        settings["data"] = photos.fingerprint()
        self.record = Record(settings, skipped=dict(photos.skipped))

    def begin(self, force: bool, claims: ExitStack) -> None:
        """Only the leader looks at the folder, so machines need not share a file system."""
        found: Checkpoint | UndulaError | None = None
        if self.processes.leads:
            try:
                make_folder(self.folder)
                claims.enter_context(claiming(self.folder / CHECKPOINT, force=True))
                found = self._open_folder(force)
            except UndulaError as error:
                found = error
        found = self.processes.from_leader(found)
        if isinstance(found, UndulaError):
            raise found
        if found:
            self.record, tensors = found
            self.learner.restore(tensors)
            self.learner.scaler.load_state_dict(self.record.scaler)
        else:
            self._save()

    def _open_folder(self, force: bool) -> Checkpoint | None:
        resumed = (self.folder / UNFINISHED / CHECKPOINT).exists()
        if resumed or (force and (self.folder / pretrained.WEIGHTS).exists()):
            self.folder /= UNFINISHED
            with writing(self.folder):
                self.folder.mkdir(0o700, exist_ok=True)
        if (self.folder / CHECKPOINT).exists() and not force:
            return checkpoint.read(self.folder / CHECKPOINT, self.record.settings)
        for name in OUTPUTS:
            check_output(self.folder / name, force=force)
            if resumed:
                (self.folder / name).unlink(missing_ok=True)
        return None

    def move_to(self, folder: Path) -> None:
        names = (CHECKPOINT, *OUTPUTS)
        write_together({folder / name: (self.folder / name).read_bytes() for name in names})
        for name in names:
            (self.folder / name).unlink()
        with suppress(OSError):  # The user may have put something there.
            self.folder.rmdir()

    def finish(self, observer: Observer) -> None:
        record, count = self.record, self.training.validations
        validations = {math.ceil(self.steps * (index + 1) / count) for index in range(count)}
        remaining, workers = range(record.step, self.steps), self.resources.workers
        loader = DataLoader(self.batches, batch_size=None, sampler=remaining, num_workers=workers)
        observer(record, self.steps)
        began = time.monotonic() - record.seconds
        for batch in loader:
            rate = learning_rate(self.training, record.step, self.steps)
            record.psnr_sum += self.learner.step(from_bytes(batch.crops), rate)
            record.skipped |= batch.skipped
            record.step += 1
            record.seconds = time.monotonic() - began
            if record.step in validations:
                self._validate()
            if record.step in validations or record.step % self.resources.checkpoint_every == 0:
                self._save()
            observer(record, self.steps)

    def _validate(self) -> None:
        """Score the held-out photos, each process its share, and save the model if it is best."""
        record, processes = self.record, self.processes
        self.model.eval()
        scores, pairs = [], list[tuple[np.ndarray, np.ndarray]]()
        for index in self.held_out[processes.rank :: processes.count]:
            photo = self.photos.get(int(index))
            assert photo is not None, "split() holds out only photos that it has read"
            original = centre_square(photo, self.model.config.image_side)
            with torch.no_grad():
                rebuilt = to_bytes(self.model(from_bytes(original)[None].to(processes.device))[0])
            scores.append(capped_psnr(original, rebuilt))
            if len(pairs) < SAMPLE_PHOTOS:
                pairs.append((original, rebuilt))
        steps = record.step - (record.history[-1].step if record.history else 0)
        psnr = sum(processes.gather(sum(scores))) / len(self.held_out)
        record.history.append(Validation(record.step, record.psnr_sum / steps, psnr))
        record.psnr_sum = 0.0
        if processes.leads:
            if record.best.step == record.step:
                self.model.save_pretrained(self.folder, force=True)
            checkpoint.write_progress(self.folder, record, np.stack(pairs, axis=1))

    def _save(self) -> None:
        for skipped in self.processes.gather(self.record.skipped):
            self.record.skipped |= skipped
        self.record.scaler = self.learner.scaler.state_dict()
        if self.processes.leads:
            checkpoint.write(self.folder / CHECKPOINT, self.record, self.learner.tensors())
