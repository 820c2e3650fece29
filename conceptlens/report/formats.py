"""The formats that `--export` names."""

from collections.abc import Iterable

from conceptlens.data.cells import filled
from conceptlens.messages import InputError
from conceptlens.report.exports import CocoExport, Export, PngExport
from conceptlens.report.parquet import ParquetExport

EXPORTS: dict[str, type[Export]] = {"coco": CocoExport, "png": PngExport, "parquet": ParquetExport}


def chosen_exports(formats: str | Iterable[str] | None) -> list[type[Export]]:
    listed = formats if isinstance(formats, str | None) else list(formats)
    names = list(dict.fromkeys(name.lower() for name in filled(listed, ", ")))
    if unknown := [name for name in names if name not in EXPORTS]:
        raise InputError(f"There is no export format '{unknown[0]}'. Name any of {', '.join(EXPORTS)}, with commas.")
    return [EXPORTS[name] for name in names]
