"""What photos are called where others may look: in reports, the app and the parquet. Whole paths are private."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path, PureWindowsPath

from conceptlens.data.samples import Sample
from modeling_common.images import printable


def is_whole_path(name: str) -> bool:
    """Whether a name leads out of DATA's own folder, on any system."""
    path = PureWindowsPath(name)
    return bool(path.root) or ".." in path.parts or name.startswith("~") or "://" in name


def shorten_names(samples: Sequence[Sample]) -> None:
    """Give each whole path a `short_name`: its end, with as few folders as tell all photos apart."""
    long = [sample for sample in samples if is_whole_path(sample.name)]
    if not long:
        return
    paths = [re.sub(r"(://.*?)\?.*", r"\1", sample.name) for sample in long]  # an address may end in a token
    parts = [re.split(r"[/\\]+", path.lstrip("/\\")) for path in paths]
    others = {sample.name for sample in samples} - {sample.name for sample in long}
    deepest, count = max(map(len, parts)), len(set(paths))
    for depth in range(1, max(deepest, 2)):
        ends = ["/".join(each[-depth:]) for each in parts]
        if len(set(ends) - others) == count:
            break
    else:
        ends = [f"{number}/{each[-1]}" for number, each in enumerate(parts, 1)]
    for sample, end in zip(long, ends, strict=True):
        sample.short_name = end


def shown_skips(skipped: Mapping[str, str], samples: Sequence[Sample]) -> dict[str, str]:
    """Why photos were skipped, with their shown names in place of their paths."""
    by_name, shown = {sample.name: sample for sample in samples if sample.name in skipped}, {}
    for name, reason in skipped.items():
        sample = by_name[name]
        path = printable(sample.source) if isinstance(sample.source, Path | str) else name
        for spelling in (repr(path)[1:-1], path):  # the system's own errors double backslashes
            reason = reason.replace(f"'{spelling}'", f"'{sample.shown_name}'")
        shown[sample.shown_name] = reason
    return shown
