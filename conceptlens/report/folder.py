"""The folder of `explain` or `audit`. It holds one run: whatever an earlier one wrote there makes way."""

import shutil
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from conceptlens.messages import InputError
from conceptlens.report.exports import Export
from conceptlens.report.formats import EXPORTS
from conceptlens.storage.workspace import refuse_to_replace
from modeling_common.ownership import RUN_OWNER, Ledger, set_aside_unlisted
from modeling_common.staging import staged

_REPORT = "report.html"


def folder_of(result: object, out: str | Path | None) -> Path:
    """Without `out`, a temporary one that lasts as long as the result."""
    folder = Path(tempfile.mkdtemp() if out is None else out)
    if out is None:
        weakref.finalize(result, shutil.rmtree, folder, ignore_errors=True)
    return folder


def _exports_by_their_marks(folder: Path) -> list[str]:
    return [
        kind.entry for kind in EXPORTS.values() if (folder / kind.entry).exists() and kind.is_ours(folder / kind.entry)
    ]


def check_folder(folder: Path, tables: list[str], exports: list[type[Export]], *inputs: Iterable[object]) -> None:
    """Before the work: refuse to displace an input, or to mix an export with the user's own files."""
    ledger, marked = Ledger(folder), _exports_by_their_marks(folder)
    for entry in (kind.entry for kind in exports):
        if ledger.is_foreign(entry) and entry not in marked:
            raise InputError(
                f"'{folder / entry}' is not an earlier export, and would be lost. Move it, or name another --out."
            )
    refuse_to_replace(folder, [_REPORT, *tables, *marked, *ledger.files(RUN_OWNER)], *inputs)


@contextmanager
def staged_run(folder: Path) -> Iterator[Path]:
    with staged(folder, RUN_OWNER, last=_REPORT) as new:
        yield new
        set_aside_unlisted(folder, _exports_by_their_marks(folder))
