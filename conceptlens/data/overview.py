"""What was understood of DATA, in a line or two, so that a wrong guess shows at once."""

import os
from collections import Counter
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

from conceptlens.data.files import subfolders, visible
from conceptlens.data.samples import Data
from conceptlens.messages import amount
from modeling_common.images import printable

_ANNOTATIONS = (".csv", ".tsv", ".xlsx", ".json", ".jsonl", ".xml", ".yaml", ".yml", ".txt", ".mat")
_NO_ANNOTATIONS = ("readme", "licen", "requirements", "state.json", "dataset_", "_stats.json")
_NAMED, _LOOKED_FOR = 5, 200


def _some(names: Iterable[Any]) -> str:
    texts = [printable(str(name).encode(errors="replace").decode())[:40] for name in names]
    return ", ".join(texts[:_NAMED]) + (f" and {len(texts) - _NAMED} more" if len(texts) > _NAMED else "")


def _contents(data: Data) -> list[str]:
    photos = [sample for sample in data if sample.source is not None]
    said = [amount(len(photos), "photo") if photos else f"{amount(len(data), 'row')} without photos"]
    paths = [sample.source for sample in photos[:: len(photos) // _LOOKED_FOR + 1] if isinstance(sample.source, Path)]
    if missing := [path for path in paths if not os.path.isfile(path)]:  # noqa: PTH113 (a name may be too long)
        said[0] += f" ({len(missing) / len(paths):.0%} not found, such as '{printable(missing[0])}')"
    if classes := Counter(label for sample in data for label in sample.labels):
        several = ", several a photo" * any(len(sample.labels) > 1 for sample in data)
        said.append(f"{amount(len(classes), 'class', 'es')}{several} ({_some(sorted(classes))})")
    if splits := Counter(sample.split for sample in data if sample.split):
        said.append(", ".join(f"{count:,} {split}" for split, count in splits.items()))
    counts = {
        "caption": sum(bool(caption.text) for sample in data for caption in sample.captions),
        "known concept": len({name for sample in data for name in sample.concepts or ()}),
        "region": sum(len(sample.regions) for sample in data),
        "mark": sum(len(sample.marks) + sum(map(bool, sample.points.values())) for sample in data),
    }
    return said + [amount(count, noun) for noun, count in counts.items() if count] + ["no labels"] * (not classes)


def _unread_files(data: Data, root: Path) -> list[str]:
    beside = (folder for folder in subfolders(root) if folder.name.lower() in ("annotations", "labels"))
    files = (file for folder in (root, *beside) for file in visible(folder, *_ANNOTATIONS))
    return [
        file.relative_to(root).as_posix()
        for file in files
        if str(file.absolute()) not in data.files and not any(word in file.name.lower() for word in _NO_ANNOTATIONS)
    ]


def overview(data: Data, source: str, also_used: Collection[Any] = ()) -> str:
    """`also_used` are the columns that the command reads for itself."""
    root = Path(os.path.expanduser(source))  # noqa: PTH111
    unused = {
        "columns": [heading for heading in data.unused if heading not in also_used],
        "files": _unread_files(data, root) if root.is_dir() else [],
    }
    left = "; ".join(f"the {kind} {_some(names)}" for kind, names in unused.items() if names)
    return f"Read '{data.name}': {'; '.join(_contents(data))}." + (f"\nNot used: {left}." if left else "")
