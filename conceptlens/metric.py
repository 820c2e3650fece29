"""Making the bare name in `evaluate.load("scs")` work from any folder.

When a name is neither a local folder nor an official metric on the Hub, `evaluate` looks in its own module cache.
These functions add and remove that one cache entry; no library is changed.
"""

import shutil
from pathlib import Path

import evaluate
from evaluate.loading import files_to_hash

import evaluate_metrics.scs
from modeling_common.ownership import LEDGER
from modeling_common.staging import staged

__all__ = ["install_metric", "uninstall_metric"]

_SOURCE = Path(evaluate_metrics.scs.__file__).parent
_MARK = "installed-by-conceptlens.txt"


def _entry() -> Path:
    modules = Path(evaluate.config.HF_MODULES_CACHE, evaluate.config.MODULE_NAME_FOR_DYNAMIC_MODULES)
    return modules / "metrics" / "evaluate-metric--scs"


def _copies() -> list[Path]:
    return [mark.parent for mark in _entry().glob(f"*/{_MARK}")]


def install_metric() -> Path:
    """Copy SCS into `evaluate`'s module cache, in place of any earlier copy of ours, and return its folder.

    >>> conceptlens.metric.install_metric()
    """
    sources = sorted(_SOURCE.glob("*.py"))
    # `evaluate` takes the newest sub-folder whose name is a hash.
    copy = _entry() / files_to_hash([str(source) for source in sources])
    earlier_copies = [each for each in _copies() if each != copy]
    with staged(copy.parent, "metric") as scratch:
        folder = scratch / copy.name
        folder.mkdir()
        for source in sources:
            shutil.copyfile(source, folder / source.name)
        (folder / _MARK).write_text("`conceptlens metric uninstall` removes this folder.\n", encoding="utf-8")
    for earlier in earlier_copies:
        shutil.rmtree(earlier, ignore_errors=True)  # with what Python compiled there
    return copy


def uninstall_metric() -> bool:
    """Remove what `install_metric` wrote, and nothing else. Return whether there was anything to remove.

    >>> conceptlens.metric.uninstall_metric()
    """
    copies = _copies()
    for copy in copies:
        shutil.rmtree(copy)
    (_entry() / LEDGER).unlink(missing_ok=True)
    if copies and not any(_entry().iterdir()):
        _entry().rmdir()
    return bool(copies)
