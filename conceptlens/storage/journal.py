"""The finished chunks of a long run, kept in its output folder until the run has succeeded.

This one mechanism resumes a killed run and joins the work of several processes. A chunk counts only if the code, the
run's settings and the chunk's own inputs are as they were.
"""

import shutil
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from conceptlens.messages import InputError, ResourceError, logger
from conceptlens.storage.keys import code_version, digest
from conceptlens.storage.processes import Processes
from conceptlens.storage.sealed import seal, unseal

_WORTH_KEEPING = 30.0  # seconds of work; a run that is refused sooner leaves nothing behind


@dataclass
class Chunk:
    """`inputs` names what the results were made from. It and `facts` are JSON."""

    inputs: Any
    facts: Any = None
    tensors: Mapping[str, torch.Tensor] = field(default_factory=dict)


class Journal:
    """Call `begin`, `put` the chunks that it returns, call `join`; then any process can `read` any chunk."""

    def __init__(self, root: Path, processes: Processes) -> None:
        self.root = self.folder = root
        self.processes = processes
        self._worth_keeping_from = 0.0
        self._further: list[Journal] = []

    def another(self) -> "Journal":
        """For a further pass of the same command. It ends with this one."""
        self._further.append(Journal(self.root, self.processes))
        return self._further[-1]

    def begin(self, count: int, *settings: object) -> range:
        """Open the run that has these settings, and return this process's share of its `count` chunks."""
        key = digest(code_version(), settings)
        self.folder = self.root / key
        resumed = self.folder.is_dir()  # asked before any other process can write
        if set(self.processes.gather((key, count))) != {(key, count)}:
            raise InputError("The processes differ in their data, model or options. Give them all the same ones.")
        if not resumed:
            self._worth_keeping_from = time.time() + _WORTH_KEEPING
        elif self.processes.is_main:
            logger.info("Resuming: %d of %d parts were finished.", len(list(self.folder.glob("[0-9]*"))), count)
        return range(self.processes.index, count, self.processes.count)

    def put(self, index: int, chunk: Chunk) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        partial = self.folder / f"tmp{index}.chunk"
        partial.write_bytes(seal(chunk.tensors, [chunk.inputs, chunk.facts]))
        partial.replace(self.folder / f"{index}.chunk")

    def get(self, index: int) -> Chunk | None:
        """None if the chunk is missing or damaged."""
        path = self.folder / f"{index}.chunk"
        found = unseal(bytearray(path.read_bytes())) if path.is_file() else None
        return None if found is None else Chunk(found[1][0], found[1][1], found[0])

    def join(self) -> None:
        self.processes.wait()

    def read(self, index: int) -> Chunk:
        if (chunk := self.get(index)) is None:
            raise ResourceError(
                f"A finished part is missing from '{self.root}'. Every process must see the same output folder. "
                "Run the command again to resume."
            )
        return chunk

    def drop_if_slight(self) -> None:
        for journal in self._further:
            journal.drop_if_slight()
        if self.processes.count == 1 and time.time() < self._worth_keeping_from:
            shutil.rmtree(self.folder, ignore_errors=True)

    def end(self) -> None:
        self.processes.wait()
        for run in filter(Path.is_dir, list(self.root.glob("*")) if self.processes.is_main else ()):
            shutil.rmtree(run, ignore_errors=True)
