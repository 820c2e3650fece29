"""The Trainer as all our stages use it: small checkpoints, resuming, and keeping the best state."""

import json
import math
import re
import sys
import tempfile
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import nn
from transformers import PrinterCallback, ProgressCallback, Trainer, TrainerCallback, TrainingArguments

from conceptlens.messages import DiskFullError, InputError, logger


@dataclass(frozen=True)
class Schedule:
    """`batch_size` counts all processes together. Validation comes after each epoch, or every `check_every` steps."""

    batch_size: int
    learning_rate: float
    epochs: int
    max_steps: int | None = None
    min_learning_rate: float = 0.0
    warmup_share: float = 0.0
    weight_decay: float = 0.0
    patience: int = 3
    check_every: int | None = None
    stops_if_futile: bool = False

    def for_full_tuning(self) -> "Schedule":
        """LoRA's rate would wreck pretrained weights; the paper tunes them at 1e-5."""
        return replace(self, learning_rate=1e-5, min_learning_rate=0.0)

    def steps(self, examples: int) -> int:
        return min(self.epochs * math.ceil(examples / self.batch_size), self.max_steps or 2**62)

    def between_checks(self, examples: int) -> int:
        return self.check_every or math.ceil(examples / self.batch_size)

    def fewest_steps(self, examples: int) -> int:
        """If validation never sees a gain."""
        return min(self.steps(examples), self.between_checks(examples) * (1 if self.stops_if_futile else self.patience))


class Objective(nn.Module, ABC):
    """A loss over a batch of example numbers. Checkpoints hold only what is trained, with the best state so far."""

    @abstractmethod
    def loss(self, examples: list[int]) -> torch.Tensor: ...

    @abstractmethod
    def validate(self) -> float:
        """The figure that chooses the state to keep; higher is better."""

    def in_words(self, score: float) -> str:
        """What `validate` gave, for a progress line."""
        return f"score {score:.4f}"

    def begin_epoch(self, epoch: int) -> None:
        """For losses that change over time."""

    def is_futile(self) -> bool:
        """Asked after each check, to end the training there."""
        return False

    def forward(self, examples: torch.Tensor) -> dict[str, torch.Tensor]:
        return {"loss": self.loss(examples.tolist())}

    def trained(self) -> dict[str, nn.Parameter]:
        return {name: parameter for name, parameter in self.named_parameters() if parameter.requires_grad}

    def start(self, score: float) -> None:
        self.best = {name: parameter.detach().cpu().clone() for name, parameter in self.trained().items()}
        self.progress = torch.tensor([score, 0.0], dtype=torch.float64)  # best score, checks since it

    @torch.no_grad()
    def check(self) -> int:
        """Validate, remember an improvement, and return the number of checks since the last one."""
        was_training = self.training
        score = self.eval().validate()
        self.train(was_training)
        logger.info("  validation: %s", self.in_words(score))
        self.progress[1] += 1
        if score > self.progress[0]:
            self.progress[0], self.progress[1] = score, 0
            for name, parameter in self.trained().items():
                self.best[name].copy_(parameter)
        return int(self.progress[1])

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        current = {name: parameter.detach() for name, parameter in self.trained().items()}
        return {**current, **{f"best.{name}": value for name, value in self.best.items()}, "progress": self.progress}

    @torch.no_grad()
    def load_state_dict(self, state_dict: Any, *args: Any, **kwargs: Any) -> Any:
        for name, value in self.state_dict().items():
            value.copy_(state_dict[name])
        return nn.modules.module._IncompatibleKeys([], [])


class _EarlyStopping(TrainerCallback):
    """Checks before each checkpoint, so that a resumed run stops where an unbroken one would."""

    def __init__(self, objective: Objective, schedule: Schedule, every: int) -> None:
        self.objective, self.schedule, self.every = objective, schedule, every

    def on_step_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self.objective.begin_epoch(int(state.epoch or 0))

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if state.global_step % self.every == 0 or state.global_step == state.max_steps:
            control.should_training_stop |= self.objective.check() >= self.schedule.patience
            control.should_training_stop |= self.schedule.stops_if_futile and self.objective.is_futile()
        control.should_save &= not control.should_training_stop


class _Progress(ProgressCallback):
    """The Trainer's bar without its logs."""

    def on_log(self, *args: Any, **kwargs: Any) -> None:
        """Keep the bar, and drop the dictionaries that the Trainer prints."""


@dataclass
class _Arguments(TrainingArguments):
    """A lone process trains on `place`. The Trainer would move the model to the first GPU."""

    place: str = "cpu"

    @property
    def device(self) -> torch.device:
        usual, place = super().device, torch.device(self.place)
        if world_size() > 1 or place.type != "cuda" or place.index is None:
            return usual
        torch.cuda.set_device(place)  # accelerate puts the model on the current one
        return place


class _Trainer(Trainer):
    """A Trainer that says why a checkpoint could not be written."""

    def _save_checkpoint(self, *args: Any, **kwargs: Any) -> None:
        try:
            super()._save_checkpoint(*args, **kwargs)
        except RuntimeError as error:  # torch.save tells that a write failed, but not why
            if not re.search("failed writing file|unexpected pos|iostream error|cannot be opened", str(error)):
                raise
            raise DiskFullError.at(Path(self.args.output_dir)) from error


def _last_checkpoint(folder: Path) -> str | None:
    """The newest checkpoint that was written to its end; the Trainer's state is its last file."""
    for checkpoint in sorted(folder.glob("checkpoint-*"), key=lambda path: -int(path.name.split("-")[1])):
        try:
            json.loads((checkpoint / "trainer_state.json").read_bytes())
        except (OSError, ValueError):
            continue
        return str(checkpoint)
    return None


def world_size() -> int:
    return torch.distributed.get_world_size() if torch.distributed.is_initialized() else 1


def train(
    objective: Objective,
    examples: int,
    schedule: Schedule,
    device: torch.device,
    seed: int,
    checkpoints: Path | None = None,
    starting_score: float = -math.inf,
) -> float:
    """Train, leave the objective in its best state, and return that state's score.

    With `starting_score`, the untrained state competes too. An interrupted run resumes from `checkpoints`.
    """
    if schedule.batch_size % world_size():
        raise InputError(f"The batch size {schedule.batch_size} must be a multiple of the {world_size()} processes.")
    steps, every = schedule.steps(examples), schedule.between_checks(examples)
    objective.start(starting_score)
    with tempfile.TemporaryDirectory() as scratch:
        arguments = _Arguments(
            place=str(device),
            output_dir=str(checkpoints or scratch),
            per_device_train_batch_size=schedule.batch_size // world_size(),
            max_steps=steps,
            learning_rate=schedule.learning_rate,
            lr_scheduler_type="cosine_with_min_lr",
            lr_scheduler_kwargs={"min_lr": schedule.min_learning_rate},
            warmup_steps=round(schedule.warmup_share * steps),
            weight_decay=schedule.weight_decay,
            save_strategy="steps" if checkpoints else "no",
            save_steps=min(every, 25 if device.type == "cpu" else 500),
            save_total_limit=2,
            logging_strategy="no",
            report_to="none",
            disable_tqdm=True,
            seed=seed,
            use_cpu=device.type == "cpu",
            remove_unused_columns=False,
            dataloader_pin_memory=False,
            dataloader_drop_last=examples >= schedule.batch_size,
            ddp_find_unused_parameters=True,
            ddp_broadcast_buffers=False,
        )
        if arguments.n_gpu > 1:
            arguments._n_gpu = 1  # several GPUs are for `accelerate launch`, not for DataParallel
        trainer = _Trainer(objective, arguments, lambda batch: {"examples": torch.tensor(batch)}, list(range(examples)))
        trainer.add_callback(_EarlyStopping(objective, schedule, every))
        trainer.remove_callback(PrinterCallback)
        if sys.stderr.isatty():
            trainer.add_callback(_Progress())
        if resume := _last_checkpoint(Path(arguments.output_dir)):
            logger.info("  resuming from %s", Path(resume).name)
        trainer.train(resume_from_checkpoint=resume)
    with torch.no_grad():
        for name, parameter in objective.trained().items():
            parameter.copy_(objective.best[name])
    objective.eval()
    return float(objective.progress[0])
