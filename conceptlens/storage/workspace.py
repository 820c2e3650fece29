"""A command's output folder: locked while the command runs, with the stages that are done in it."""

import json
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any

from conceptlens.messages import InputError, logger
from conceptlens.storage.journal import Journal
from conceptlens.storage.keys import code_version, digest
from conceptlens.storage.locks import exclusive
from conceptlens.storage.processes import Processes
from conceptlens.storage.tables import table_text
from modeling_common.cards import CARD
from modeling_common.ownership import MODEL_OWNER, Ledger, file_digest, text_digest
from modeling_common.staging import output_folder, staged, sweep, write_file

RECORD, SPLITS, PHRASES, VOCABULARY = "stages.json", "splits.csv", "concepts.jsonl", "vocabulary.json"
EXAMPLE_PHOTOS, ANSWERED = "example-photos", "answered.csv"
CONCEPTS = "concepts"  # the one command name of `fit` and `extract`, which have stages
Facts = dict[str, Any]  # JSON


@dataclass
class Products:
    """What a stage made. Its model is saved in a folder of the stage's name."""

    texts: Mapping[str, str] = field(default_factory=dict)  # by file name
    save_model: Callable[[Path], object] | None = None
    facts: Facts = field(default_factory=dict)


def read_records(folder: Path) -> dict[str, Facts]:
    """For each stage its `key`, its `files` with their hashes, and its facts."""
    try:
        records = json.loads((folder / RECORD).read_bytes())
        return {name: {**record} for name, record in records.items()}
    except (OSError, ValueError, AttributeError, TypeError):
        return {}


def _inode(path: object) -> tuple[int, int] | None:
    """What tells a file under any name. None for what is no path, or is not there."""
    if isinstance(path, str | Path):
        with suppress(OSError, ValueError):
            status = os.stat(os.path.expanduser(path))  # noqa: PTH111, PTH116 (it may be no path)
            return status.st_dev, status.st_ino
    return None


def refuse_to_replace(folder: Path, outputs: Iterable[str], *inputs: Iterable[object]) -> None:
    """Stop if one of the `inputs` that are paths is one of the outputs in `folder`."""
    existing = {_inode(folder / name) for name in outputs} - {None}
    for source in chain(*inputs) if existing else ():
        if _inode(source) in existing:
            raise InputError(f"'{source}' is an input, and the results would replace it. Name another --out.")


def _is_intact(path: Path, recorded: str) -> bool:
    """Cards, vocabularies and configs are the user's to edit."""
    try:
        if path.name == "config.json":
            return bool(json.loads(path.read_bytes()))
        return path.name == CARD or (path.is_file() if path.name == VOCABULARY else file_digest(path) == recorded)
    except (OSError, ValueError):
        return False


def _remove_checkpoints(folder: Path) -> None:
    """Each run's lie under its key. Whatever else is there stays."""
    for run in list(folder.glob("*")):
        if re.fullmatch(r"[0-9a-f]{16}", run.name):
            shutil.rmtree(run, ignore_errors=True)
    with suppress(OSError):
        folder.rmdir()
        folder.parent.rmdir()


class Workspace:
    """Under `accelerate launch` all processes share the folder, and the main one writes."""

    def __init__(self, folder: Path, journal: Journal) -> None:
        self.folder, self.journal, self.processes = folder, journal, journal.processes

    def records(self) -> dict[str, Facts]:
        return read_records(self.folder)

    def stage(self, name: str, inputs: Sequence[object], make: Callable[[Path], Products]) -> None:
        """Call `make` with a folder for checkpoints, unless the inputs, the code and the files are as they were."""
        key, record = digest(code_version(), inputs), self.records().get(name, {})
        done = self.processes.is_main and record.get("key") == key
        done = done and all(_is_intact(self.folder / file, known) for file, known in record["files"].items())
        done = self.processes.gather(done)[0]
        logger.info("%s: %s", name.capitalize(), "unchanged, so kept." if done else "working...")
        if not done:
            checkpoints = self.folder / ".checkpoints" / name
            products = make(checkpoints / key)
            self.write(name, replace(products, facts={**products.facts, "key": key}))
            _remove_checkpoints(checkpoints)

    def write(self, name: str, products: Products) -> None:
        """Put a stage's products in place, and record them."""
        self.processes.wait()
        if self.processes.is_main:
            records, owner = self.records(), f"stage {name}"
            files = {file: text_digest(text) for file, text in products.texts.items()}
            if products.save_model:
                products.save_model(self.folder / name)
                saved = Ledger(self.folder / name).files(MODEL_OWNER)
                files |= {f"{name}/{file}": known for file, known in saved.items()}
            record = json.dumps({**records, name: {**products.facts, "files": files}}, indent=1) + "\n"
            edits_apply = VOCABULARY in files and self._edits_apply(name, files[VOCABULARY], products.facts)
            with staged(self.folder, owner, RECORD, spare=[VOCABULARY] if edits_apply else []) as new:
                for file, text in {**products.texts, RECORD: record}.items():
                    (new / file).write_text(text, encoding="utf-8", errors="replace", newline="")
        self.processes.wait()

    def _edits_apply(self, stage: str, fresh: str, facts: Facts) -> bool:
        """An edited vocabulary stays in use while ours is as before, or its `origin`: the user's data and options."""
        path, ledger, before = self.folder / VOCABULARY, Ledger(self.folder), self.records().get(stage)
        if before is None or not path.is_file() or ledger.wrote(VOCABULARY, theirs := file_digest(path)):
            return False
        if fresh in (theirs, ledger.files(f"stage {stage}").get(VOCABULARY)):
            return True
        same_origin = bool(facts.get("origin")) and before.get("origin") == facts["origin"]
        if same_origin:
            logger.info("Your edited '%s' stays. This version would build another: delete it to get that.", path)
        return same_origin


@contextmanager
def workspace(out: str | Path | None, command: str, device: str | None = None) -> Iterator[Workspace]:
    """Every process of a launch must enter it. Write the results inside the block, as its success ends the journal.

    Without `out` the folder is temporary, this process does all the work, and nothing resumes.
    """
    processes = Processes(device, alone=out is None)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()) if out is None else out)
        journal = Journal(folder / f".resume-{command}", processes)
        stack.enter_context(output_folder(folder))
        if processes.is_main:
            stack.enter_context(exclusive(journal.root))
            sweep(folder)
        processes.wait()
        try:
            yield Workspace(folder, journal)
        except (ValueError, OSError):
            journal.drop_if_slight()
            raise
        journal.end()


@contextmanager
def table_workspace(
    out: str | Path | None, command: str, inputs: Iterable[object], device: str | None = None
) -> Iterator[tuple[Workspace, Callable[[Iterable[Iterable[str]]], None]]]:
    """The `workspace` of a command whose result is one CSV file, with the function that writes its rows."""
    path = None if out is None else Path(out)
    if path and path.exists() and not path.is_file():
        raise InputError(f"'{out}' is a folder or a device. Name a file, such as answers.csv.")
    if path:
        refuse_to_replace(path.parent, [path.name], inputs)

    def write(rows: Iterable[Iterable[str]]) -> None:
        if path and space.processes.is_main:
            write_file(path, table_text(rows))

    with workspace(path and path.parent, f"{command}-{digest(path and path.name)}", device) as space:
        yield space, write
