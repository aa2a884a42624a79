"""The training run: steps, validation and checkpoints."""

import math
import sys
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
from undula.waves.pixels import centre_square, from_bytes
from undula.waves.training import checkpoint
from undula.waves.training.batches import Batches, split
from undula.waves.training.checkpoint import CHECKPOINT, Checkpoint, Record, Validation
from undula.waves.training.first_weights import start_as_dct
from undula.waves.training.learner import Learner, learning_rate
from undula.waves.training.objective import scored
from undula.waves.training.zones import fit_zones

UNCHECKED_STEPS = 50
"""Reading a step's result waits for the device, so so many are read together."""
SAMPLE_PIXELS = 1 << 21
"""From which the first weights are found."""
ZONE_PATCHES = 1 << 17
CROPS_A_PHOTO = 8
SAMPLE_PHOTOS = 6
OUTPUTS = (pretrained.WEIGHTS, pretrained.CONFIG, *checkpoint.PROGRESS)
UNFINISHED = "unfinished"
"""The folder in which a run that replaces a model works, so that the model outlives a Ctrl-C."""

Observer = Callable[[Record, int], None]
"""Told the record and the run's expected steps: at the start, and after every step."""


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
    start: HiddenWaves | None = None,
    force: bool = False,
    observer: Observer | None = None,
) -> TrainingResult:
    """Train on the images at `data`, keeping in `folder` the model that validates best.

    A run that `folder` already holds is resumed, unless `force` starts it again. A model that is
    there stays until the run that replaces it has ended. With `start`, a model of this
    configuration, the run begins from its weights.
    """
    resources = resources or Resources()
    with joining(choose_device(resources.device)) as processes, ExitStack() as claims:
        run = _Run(Photos(data), folder, model, training, resources, processes, start)
        run.begin(force, claims)
        cuda = [processes.device] if processes.device.type == "cuda" else []
        with torch.random.fork_rng(cuda):
            run.finish(observer if observer and processes.leads else lambda record, steps: None)
        if run.folder != folder:
            run.move_to(folder)
    best, side = run.record.best, model.image_side
    return TrainingResult(
        psnr=best.psnr,
        best_step=best.step,
        steps=run.record.step,
        parameters=sum(weight.numel() for weight in run.learner.objective.parameters()),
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
        start: HiddenWaves | None,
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
        if start:
            if start.config != model:
                raise UndulaError(
                    "A run from a model keeps its architecture; "
                    "leave out the settings that change it."
                )
            self.model.load_state_dict(start.state_dict())
        elif model.encoder == model.decoder == "pyramid":
            start_as_dct(self.model, self._sample(SAMPLE_PIXELS))
        if model.budget:
            fit_zones(self.model, self._sample(ZONE_PATCHES * model.patch**2))
        self.learner = Learner(self.model, training, resources, processes)
        settings: dict[str, Any] = asdict(model) | asdict(training)
        settings["start"] = start.fingerprint()[:12] if start else None
        settings["precision"] = str(self.learner.precision).removeprefix("torch.")
        settings["data"] = photos.fingerprint()
        self.record = Record(settings, skipped=dict(photos.skipped))

    def _sample(self, pixels: int) -> torch.Tensor:
        """Crops with about so many pixels, or fewer from a few photos."""
        patch, learning = self.model.config.patch, self.batches.indices
        side = patch * math.ceil(128 / patch)
        count = min(math.ceil(pixels / side**2), CROPS_A_PHOTO * len(learning))
        batches = Batches(self.photos, learning, self.training, side, range(count))
        return from_bytes(batches[0].crops.numpy()).to(self.processes.device)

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
        record, training, device = self.record, self.training, self.processes.device
        loader = DataLoader(
            self.batches,
            batch_size=None,
            sampler=range(record.step, self.steps or sys.maxsize),
            num_workers=self.resources.workers,
            pin_memory=device.type == "cuda",
        )
        observer(record, self._expected_steps())
        done, length = self._progress()
        if done >= length:
            return
        resumed, clock, waiting = record.step, time.monotonic(), []
        for batch in loader:
            torch.manual_seed(hash((training.seed, record.step, self.processes.rank)))
            rate = learning_rate(training, done, length)
            waiting.append(self.learner.step(batch.crops, rate))
            record.skipped |= batch.skipped
            record.step += 1
            # The first step also compiles, and would take the time of the warm-up.
            before, clock = clock, time.monotonic()
            record.seconds += (clock - before) * (record.step > resumed + 1)
            earlier, done = done, min(self._progress()[0], length)
            due = done * training.validations // length > earlier * training.validations // length
            saves = due or record.step % self.resources.checkpoint_every == 0
            if saves or len(waiting) == UNCHECKED_STEPS:
                record.psnr_sum += float(torch.stack(waiting).sum())
                waiting.clear()
                if math.isnan(record.psnr_sum):
                    raise UndulaError(
                        "Training diverged; start again with a lower --learning-rate."
                    )
            if due:
                self._validate()
            if saves:
                self._save()
            observer(record, self._expected_steps())
            if done == length:
                return

    def _progress(self) -> tuple[int, int]:
        """How much of the run is done, and its length: in steps, or the leader's milliseconds."""
        if self.steps:
            return self.record.step, self.steps
        self.record.seconds = self.processes.from_leader(self.record.seconds)
        return int(1000 * self.record.seconds), math.ceil(1000 * self.training.time)

    def _expected_steps(self) -> int:
        share = min(self.record.seconds / (self.training.time or 1), 1)
        return self.steps or math.ceil(max(self.record.step, 1) / max(share, 1e-6))

    def _validate(self) -> None:
        """Score the held-out photos, each process its share, and save the model if best."""
        record, processes = self.record, self.processes
        self.learner.objective.eval()
        total, pairs = np.zeros(1), list[tuple[np.ndarray, np.ndarray]]()
        for index in self.held_out[processes.rank :: processes.count]:
            photo = self.photos.get(int(index))
            assert photo is not None, "split() holds out only photos that it has read"
            original = centre_square(photo, self.model.config.image_side)
            scores, rebuilt = scored(self.model, original)
            total = total + scores
            if len(pairs) < SAMPLE_PHOTOS:
                pairs.append((original, rebuilt))
        steps = record.step - (record.history[-1].step if record.history else 0)
        parts = sum(processes.gather(total), np.zeros(1)) / len(self.held_out)
        found = Validation(
            record.step, record.psnr_sum / steps, parts.mean().item(), parts.tolist()
        )
        record.history.append(found)
        record.psnr_sum = 0.0
        if processes.leads:
            if record.best is found:
                self._save_model()
            checkpoint.write_progress(self.folder, record, np.stack(pairs, axis=1))

    def _save_model(self) -> None:
        weights = self.model.state_dict()
        if self.training.half:
            weights = {
                name: w.half() if w.is_floating_point() else w for name, w in weights.items()
            }
        pretrained.save(self.folder, self.model.config, weights, force=True)

    def _save(self) -> None:
        for skipped in self.processes.gather(self.record.skipped):
            self.record.skipped |= skipped
        self.record.scaler = self.learner.scaler.state_dict()
        if self.processes.leads:
            checkpoint.write(self.folder / CHECKPOINT, self.record, self.learner.tensors())
