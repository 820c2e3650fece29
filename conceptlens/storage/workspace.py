"""A command's output folder: locked while the command runs, and aware of which files in it are ours."""

import json
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import Any

from conceptlens.messages import InputError, logger
from conceptlens.storage.journal import Journal
from conceptlens.storage.keys import code_version, digest, file_digest
from conceptlens.storage.locks import exclusive
from conceptlens.storage.processes import Processes
from conceptlens.storage.tables import table_text
from modeling_common.cards import CARD, keep_users_card
from modeling_common.staging import output_folder, staged, sweep

RECORD, SPLITS, PHRASES, VOCABULARY = "stages.json", "splits.csv", "concepts.jsonl", "vocabulary.json"
EXAMPLE_PHOTOS = "example-photos"
Facts = dict[str, Any]  # JSON
Products = Mapping[str, str | Callable[[Path], object]]  # by name: a file's text, or what writes the file or folder


def read_records(folder: Path) -> dict[str, Facts]:
    """For each stage its `key`, its `files` with their hashes, and its facts."""
    try:
        records = json.loads((folder / RECORD).read_bytes())
        return {name: {**record} for name, record in records.items()}
    except (OSError, ValueError, AttributeError, TypeError):
        return {}


def refuse_to_replace(folder: Path, outputs: Iterable[str], *inputs: Iterable[object]) -> None:
    """Stop if one of the `inputs` that are paths is one of the outputs in `folder`, under any name."""
    existing = [folder / name for name in outputs if (folder / name).exists()]
    for source in chain(*inputs) if existing else ():
        path = os.path.expanduser(source) if isinstance(source, str | Path) else ""  # noqa: PTH111 (it may be no path)
        if os.path.exists(path) and any(output.samefile(path) for output in existing):  # noqa: PTH110
            raise InputError(f"'{path}' is an input, and the results would replace it. Name another --out.")


def _is_intact(path: Path, recorded: str) -> bool:
    """Cards, vocabularies and configs are the user's to edit."""
    try:
        if path.name == "config.json":
            return bool(json.loads(path.read_bytes()))
        return path.name == CARD or (path.is_file() if path.name == VOCABULARY else file_digest(path) == recorded)
    except (OSError, ValueError):
        return False


class Workspace:
    """Under `accelerate launch` all processes share the folder, and the main one writes."""

    def __init__(self, folder: Path, journal: Journal) -> None:
        self.folder, self.journal, self.processes = folder, journal, journal.processes

    def records(self) -> dict[str, Facts]:
        return read_records(self.folder)

    def stage(self, name: str, inputs: Sequence[object], make: Callable[[Path], tuple[Products, Facts]]) -> None:
        """Call `make` with a folder for checkpoints, unless the inputs, the code and the files are as they were."""
        key, record = digest(code_version(), inputs), self.records().get(name, {})
        done = self.processes.is_main and record.get("key") == key
        done = done and all(_is_intact(self.folder / file, known) for file, known in record["files"].items())
        done = self.processes.gather(done)[0]
        logger.info("%s: %s", name.capitalize(), "unchanged, so kept." if done else "working...")
        if not done:
            checkpoints = self.folder / ".checkpoints" / name
            products, facts = make(checkpoints / key)
            self.write(name, products, {**facts, "key": key})
            shutil.rmtree(checkpoints, ignore_errors=True)
            with suppress(OSError):  # other stages' checkpoints stay
                checkpoints.parent.rmdir()

    def write(self, name: str, products: Products, facts: Facts) -> None:
        """Put the products in place and record them. Nothing that the user wrote or edited is lost.

        An edited vocabulary stays in use while the fact `origin` does, which stands for the user's data and options.
        """
        self.processes.wait()
        if self.processes.is_main:
            records = self.records()
            with staged(self.folder, last=RECORD) as new:
                for product, content in products.items():
                    if callable(content):
                        content(new / product)
                    else:
                        (new / product).write_text(content, encoding="utf-8", errors="replace", newline="")
                files = {p.relative_to(new).as_posix(): file_digest(p) for p in sorted(new.rglob("*")) if p.is_file()}
                ours = self._our_files(records, name)
                # The first release recorded neither its files nor what they were made from.
                before = records.get(name, {"files": {}})
                alike = bool(facts.get("origin")) and ("files" not in before or before.get("origin") == facts["origin"])
                for product in products:
                    self._keep_users_work(product, new, ours, alike)
                text = json.dumps({**records, name: {**facts, "files": files}}, indent=1)
                (new / RECORD).write_text(text + "\n", encoding="utf-8")
        self.processes.wait()

    def _our_files(self, records: dict[str, Facts], stage: str) -> dict[str, str]:
        """What an earlier run wrote, with hashes. The first release recorded only its vocabulary's."""
        if stage not in records or "files" in records[stage]:
            return {name: known for record in records.values() for name, known in record.get("files", {}).items()}
        paths = filter(Path.is_file, [self.folder / PHRASES, *self.folder.glob(f"{stage}/backbone/*")])
        found = {path.relative_to(self.folder).as_posix(): file_digest(path) for path in paths}
        return {**found, VOCABULARY: records[stage].get("content", "")}

    def _keep_users_work(self, product: str, new: Path, ours: dict[str, str], same_origin: bool) -> None:
        old = self.folder / product
        if old.is_dir() and (new / product).is_dir():  # a model's folder is replaced as a whole

            def replaced(folder: str, names: list[str]) -> list[str]:
                places = {name: Path(folder, name).relative_to(self.folder) for name in names}
                return [name for name, at in places.items() if at.as_posix() in ours or (new / at).is_file()]

            shutil.copytree(old, new / product, symlinks=True, ignore=replaced, dirs_exist_ok=True)
            keep_users_card(old, new / product)
            with suppress(OSError):  # if it held our files alone
                (new / product / "backbone").rmdir()
        elif product in (SPLITS, PHRASES, VOCABULARY) and old.is_file():
            theirs, fresh = file_digest(old), file_digest(new / product)
            if product == VOCABULARY and fresh == ours.get(product):  # made as before, so any edits still apply
                (new / product).unlink()
            elif product == VOCABULARY and same_origin and theirs not in (ours.get(product), fresh):
                (new / product).unlink()
                logger.info("Your edited '%s' stays. This version would build another: delete it to get that.", old)
            elif theirs not in (ours.get(product), fresh):
                kept = shutil.copy(old, new / f"{old.stem}.edited-{theirs[:8]}{old.suffix}")
                logger.warning("'%s' is written anew. What it held is in %s.", old, Path(kept).name)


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
    if path and path.is_dir():
        raise InputError(f"'{out}' is a folder. Name a file, such as answers.csv.")
    if path:
        refuse_to_replace(path.parent, [path.name], inputs)

    def write(rows: Iterable[Iterable[str]]) -> None:
        if path and space.processes.is_main:
            with staged(path.parent) as folder:
                (folder / path.name).write_text(table_text(rows), encoding="utf-8", errors="replace", newline="")

    with workspace(path and path.parent, f"{command}-{digest(path and path.name)}", device) as space:
        yield space, write
