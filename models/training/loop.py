"""One run: steps, validation and checkpoints, until its epochs or its minutes are spent."""

from __future__ import annotations

import bisect
import copy
import json
import math
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from time import monotonic
from typing import Any, Callable

import torch
from torch import nn

from edgewright.models import checkpoint
from edgewright.models.loading import load_checkpoint
from edgewright.models.network import Network, Targets, normalised
from edgewright.models.training import history
from edgewright.models.training.batches import Batch, Batches
from edgewright.models.training.machine import Machine
from edgewright.models.training.optimiser import LEARNING_RATE, Optimiser, schedule, update_average
from edgewright.models.training.settings import BEST, LAST, Settings
from edgewright.models.training.validation import validate
from edgewright.runtime.errors import InputError
from edgewright.runtime.spec import Spec
from edgewright.verify.datasets.dataset import Dataset
from edgewright.verify.progress import Progress

# With no budget given, a run sees about this many frames, within these epochs.
_FRAMES = 40_000
_EPOCHS = (30, 400)
# Shares of the run at which it validates, at most once an epoch. Validating each epoch can cost a third of the time.
_MARKS = (0.1, 0.25, 0.4, 0.55, 0.7, 0.8, 0.87, 0.94)
_MILD_FROM = 0.85
_SAVE_SECONDS = 30
_CLIP = 10.0


@dataclass(frozen=True)
class Plan:
    """What is settled before a run starts."""

    arch: str
    spec: Spec
    settings: Settings
    seed: int
    batch: int
    learnt: bool
    """Whether the backbone starts from trained weights."""
    labels: str
    """The dataset's fingerprint."""
    config: dict[str, Any]


@dataclass
class Position:
    """How far a run has come."""

    step: int = 0
    seconds: float = 0.0
    finished: bool = False
    validated: int = 0
    """The step of the last validation."""
    mark: int = 0
    losses: dict[str, float] = field(default_factory=dict)
    """Summed since then."""
    history: list[history.Row] = field(default_factory=list)


class _Losses(nn.Module):
    """DistributedDataParallel sees only what goes through `forward`."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, pixels: torch.Tensor, targets: Targets) -> dict[str, torch.Tensor]:
        return self.network.losses(pixels, targets)


class Run:
    """One run in one folder. It goes on from the folder's last checkpoint, if there is one."""

    def __init__(
        self, plan: Plan, network: Network, batches: Batches, val: Dataset, folder: Path, machine: Machine
    ) -> None:
        self._plan = plan
        self._batches = batches
        self._val = val
        self._folder = folder
        self._machine = machine
        if network.masked:
            batches.add_masks(plan.arch)
        self._network = network.to(machine.device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
        self._average = copy.deepcopy(network).eval()
        self._rate = plan.settings.lr or network.design.rate or LEARNING_RATE
        self._optimiser = Optimiser(network, self._rate, plan.learnt)
        self.at = self._restored() if (folder / LAST).exists() else Position()

    def _restored(self) -> Position:
        saved, _ = load_checkpoint(self._folder / LAST)
        if (saved.arch, saved.run["labels"]) != (self._plan.arch, self._plan.labels):
            other = saved.arch if saved.arch != self._plan.arch else "other labels"
            raise InputError(f"{self._folder}: was started with {other}, and --resume cannot change that")
        if saved.config != json.loads(json.dumps(self._plan.config)):
            raise InputError(
                f"{self._folder}: was started from another {saved.arch}; to resume, give the ARCH that it was given"
            )
        self._average.load_state_dict(saved.weights)
        for name, value in self._state().items():
            value.copy_(saved.state[name])
        return Position(**saved.run["position"])

    def _budget(self) -> tuple[float, float]:
        """Steps and seconds. The run ends with whichever is spent first."""
        settings = self._plan.settings
        epoch = self._batches.epoch
        epochs: float
        if settings.epochs:
            epochs = settings.epochs
        elif settings.minutes:
            epochs = math.inf
        else:
            epochs = min(max(_FRAMES / epoch, _EPOCHS[0]), _EPOCHS[1])
        steps = epochs * epoch / self._batches.size
        seconds = (settings.minutes or math.inf) * 60 / (settings.folds or 1)
        return steps, seconds

    def complete(self, started: float, progress: Progress, log: Callable[[str], None]) -> list[history.Row]:
        """Train to the end, and return the history. `started` is when this process began to spend the run's minutes."""
        at = self.at
        batches = self._batches
        steps, seconds = self._budget()
        origin = started - at.seconds
        saved = -math.inf
        validating = 0.0
        parallel = self._machine.parallel(_Losses(self._network))
        percents = iter(progress(range(100), "Training", 100))
        shown = 0
        while not at.finished:
            at.seconds = monotonic() - origin
            # The last validation is part of the budget.
            done = self._machine.broadcast(max(at.step / steps, (at.seconds + validating) / seconds))
            at.finished = done >= 1 and at.step > 0
            mark = bisect.bisect(_MARKS, done)
            if at.finished or (mark > at.mark and (at.step - at.validated) * batches.size >= batches.epoch):
                at.mark = mark
                saved = -math.inf
                self._validate(log)
                validating = monotonic() - origin - at.seconds
            if at.seconds > saved + _SAVE_SECONDS:
                self._save(LAST, self._state())
                saved = at.seconds
            while shown <= min(done, 1) * 100:
                shown += 1
                next(percents, None)
            if not at.finished:
                self._step(parallel, done)
        return at.history

    def _step(self, parallel: nn.Module, done: float) -> None:
        at = self.at
        machine = self._machine
        share = slice(machine.rank, None, machine.processes)
        batch = self._batches.draw(at.step, done >= _MILD_FROM, share, machine.mapper)
        # For backbones with dropout.
        torch.manual_seed(hash((self._plan.seed, at.step, machine.rank)))
        losses = self._losses(parallel, batch)
        self._network.zero_grad()
        total = torch.stack(list(losses.values())).sum()
        # A loss that is not finite must spoil the gradients: they are shared, so all processes then stop together.
        total.backward(total.detach() * 0 + 1)
        if not nn.utils.clip_grad_norm_(self._network.parameters(), _CLIP).isfinite():
            raise InputError(self._cause(batch, losses))
        self._optimiser.step(at.step, schedule(done))
        update_average(self._average, self._network, at.step)
        at.losses = {name: at.losses.get(name, 0.0) + value.item() for name, value in losses.items()}
        at.step += 1

    def _losses(self, network: nn.Module, batch: Batch) -> dict[str, torch.Tensor]:
        device = self._machine.device
        spec = self._plan.spec
        targets = Targets(*(x.to(device) for x in batch.targets))
        with torch.autocast(device.type, torch.bfloat16, self._machine.bfloat16):
            return network(normalised(batch.frames.to(device), spec.input), targets)

    @torch.no_grad()
    def _cause(self, batch: Batch, losses: dict[str, torch.Tensor]) -> str:
        """The message for a step that was not finite. The batch is run again, to find the layer."""
        broken: list[str] = []

        def record(name: str, _: nn.Module, __: Any, output: Any) -> None:
            # An empty neck passes on a list.
            if isinstance(output, torch.Tensor) and not output.isfinite().all():
                broken.append(name)

        for name, layer in self._network.named_modules():
            if not list(layer.children()):
                layer.register_forward_hook(partial(record, name))
        self._losses(_Losses(self._network), batch)
        bad = [name for name, value in losses.items() if not value.isfinite()]
        what = f"the {' and '.join(bad)} loss" if bad else "the gradient"
        where = f", starting in layer {broken[0]}" if broken else ""
        return (
            f"training stopped at step {self.at.step + 1}: {what} is not finite{where}. {self._folder / LAST} is the "
            f"last good checkpoint; go on from it with --resume and an --lr below {self._rate:g}"
        )

    def _validate(self, log: Callable[[str], None]) -> None:
        at = self.at
        count = self.at.step - self.at.validated
        if self._machine.rank == 0 and count:
            mean_ap, map50 = validate(self._average, self._plan.spec, self._val)
            epoch = at.step * self._batches.size / self._batches.epoch
            losses = {f"{name}_loss": total / count for name, total in at.losses.items()}
            at.history.append({"epoch": epoch, "seconds": at.seconds, "map": mean_ap, "map50": map50, **losses})
            if mean_ap >= max(row["map"] for row in at.history):
                self._save(BEST, {})
            history.write(self._folder, at.history)
            log(history.line(at.history[-1]))
        at.validated = at.step
        at.losses = {}

    def _state(self) -> dict[str, torch.Tensor]:
        return self._network.state_dict(prefix="network/") | self._optimiser.state

    def _save(self, name: str, state: dict[str, torch.Tensor]) -> None:
        weights = self._average.state_dict()
        # Weights that have just overflowed must not replace good ones. The next step will say what happened.
        if self._machine.rank == 0 and all(value.isfinite().all() for value in (*weights.values(), *state.values())):
            run = {"settings": asdict(self._plan.settings), "labels": self._plan.labels, "position": asdict(self.at)}
            plan = self._plan
            checkpoint.Checkpoint(plan.arch, plan.spec, weights, run, state, plan.config).save(self._folder / name)
