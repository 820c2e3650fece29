"""The upload of what `--export parquet` wrote."""

from pathlib import Path

import pyarrow.parquet as pq

from conceptlens.data.short_names import is_whole_path
from conceptlens.messages import InputError, amount, logger
from conceptlens.report.parquet import ParquetExport
from modeling_common.cards import join_card
from modeling_common.hub_upload import Upload
from modeling_common.ownership import RUN_OWNER, Ledger
from modeling_common.staging import sweep

_COLUMNS = {"name": "file names", "label": "labels", "prediction": "predictions", "caption": "captions"}
_TEXT = """
# Photos and their concepts

{rows} photos, exported by conceptlens. Each row has the `image`, its `embedding`, the `concepts` that are present, and
each concept's probability as `p_CONCEPT`. **The concepts are model-labelled**, and can be wrong. `label`, `prediction`,
`confidence`, `split` and `caption` are filled where they were known.
"""


def exported_table(path: Path) -> Path | None:
    """The file itself, or the one of the last run in a folder of `explain` or `audit`."""
    sweep(path)
    file = path / ParquetExport.entry if path.is_dir() else path
    if not file.is_file() or not ParquetExport.is_ours(file):
        return None
    if path.is_dir() and (path / "report.html").exists() and file.name not in Ledger(path).files(RUN_OWNER):
        raise InputError(
            f"'{file}' may be from an earlier run than the report beside it. Export it again, or push the file itself."
        )
    return file


def _user_data(file: Path) -> list[str]:
    table = pq.read_table(file, columns=[name for name in pq.read_schema(file).names if name in _COLUMNS])
    if "name" in table.column_names and any(map(is_whole_path, table["name"].drop_null().to_pylist())):
        raise InputError(f"'{file}' holds the photos' whole paths, which are private. Export it again.")
    filled = [_COLUMNS[name] for name in table.column_names if table[name].null_count < len(table)]
    return [amount(table.num_rows, "photo"), "their embeddings and concepts", *filled]


def table_upload(file: Path) -> Upload:
    from dataset_scripts.export import columns_metadata  # importing `datasets` takes a second

    user_data = _user_data(file)
    logger.warning("Warning: '%s' holds the photos themselves. Their owners' terms may forbid uploading them.", file)
    configs = [{"config_name": "default", "data_files": [{"split": "train", "path": ParquetExport.entry}]}]
    metadata = {"tags": ["conceptlens"], "configs": configs, **columns_metadata({"default": file})}
    card = join_card(metadata, _TEXT.format(rows=pq.read_metadata(file).num_rows))
    return Upload("dataset", {ParquetExport.entry: file}, card, generated=True, user_data=user_data)
