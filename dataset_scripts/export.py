"""Running a builder into `<variant>/<split>-*.parquet`, and the card that lets `load_dataset` open the folder."""

import hashlib
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq
import yaml
from datasets import DatasetInfo, Features
from datasets.exceptions import DatasetGenerationError
from datasets.info import DatasetInfosDict
from huggingface_hub import DatasetCardData

from dataset_scripts.base import Builder
from dataset_scripts.limits import GENERATED, LIMITS

CARD = "README.md"
MANIFEST = ".build.json"  # hidden, or `load_dataset` could take it for data
PHOTOS = "third_party_photos"
_IDENTITY = ("dataset", "content", "rows")
# load_dataset(".") fails, as it names a data set after its folder.
_USAGE = """```python
import os
from datasets import load_dataset

source = os.getcwd()  # a folder or a Hub id
rows = load_dataset(source, "{}")
print(rows)
```"""


def write_variant(builder: Builder, folder: Path, workers: int = 1) -> dict[str, Any]:
    """Write the builder's rows into the new `folder`, and return the manifest that is kept with them."""
    try:
        builder.download_and_prepare(
            str(folder), file_format="parquet", max_shard_size="200MB", num_proc=workers if workers > 1 else None
        )
    except DatasetGenerationError as error:
        if isinstance(error.__cause__, ValueError | OSError):
            raise error.__cause__ from None
        # From a worker the cause arrives as the text of a traceback.
        if found := re.search(r"^(ValueError|\w+Error(?=: \[Errno)|OSError): (.+)$", str(error.__cause__), re.M):
            raise (ValueError if found[1] == "ValueError" else OSError)(found[2]) from error
        raise
    shards = {split: sorted(folder.glob(f"{builder.dataset_name}-{split}*.parquet")) for split in builder.info.splits}
    digest = hashlib.sha256()
    for path in (path for paths in shards.values() for path in paths):
        with path.open("rb") as file:
            while block := file.read(1 << 20):
                digest.update(block)
    # `load_dataset` keys its cache by the card, not by the data, so the content's hash goes into the card.
    content = digest.hexdigest()[:16]
    for split, paths in shards.items():
        for number, path in enumerate(paths):
            path.rename(folder / f"{split}-{number:05d}-of-{len(paths):05d}-{content}.parquet")
    for path in [*folder.iterdir(), *folder.parent.glob("*.lock")]:
        if path.suffix != ".parquet":
            path.unlink()
    rows = {str(split): info.num_examples for split, info in builder.info.splits.items()}
    photos = "image" in builder.info.features and builder.TITLE not in GENERATED
    manifest = {"dataset": builder.TITLE, "content": content, "rows": rows, PHOTOS: photos, **builder.facts}
    (folder / MANIFEST).write_text(json.dumps(manifest, indent=1) + "\n", encoding="utf-8")
    return manifest


def read_manifests(folder: Path) -> dict[str, dict[str, Any]]:
    """The manifest of each variant that was built in `folder`."""
    manifests = {}
    for path in sorted(folder.glob(f"*/{MANIFEST}")):
        try:
            manifest = json.loads(path.read_bytes())
            manifests[path.parent.name] = {key: manifest[key] for key in _IDENTITY} | manifest
        except (ValueError, LookupError, TypeError) as error:
            raise ValueError(f"'{path}' is damaged. Delete '{path.parent}' and build again.") from error
    return manifests


def shard_pattern(variant: str, split: str, manifest: Mapping[str, Any]) -> str:
    return f"{variant}/{split}-*-{manifest['content']}.parquet"


def existing_variants(builder: type[Builder], out: Path) -> dict[str, dict[str, Any]]:
    """The manifests of an earlier build in `out`. Refuses a folder in which other files would be overwritten."""
    manifests = read_manifests(out)
    for manifest in manifests.values():
        if manifest["dataset"] != builder.TITLE:
            raise ValueError(f"'{out}' already holds {manifest['dataset']}. Give {builder.TITLE} a folder of its own.")
    taken = [out / name for name in builder.variants() if name not in manifests and (out / name).exists()]
    if has_users_card(out):
        raise ValueError(f"'{out / CARD}' has your text and would be overwritten. Move it, or name another folder.")
    if taken:
        raise ValueError(f"'{taken[0]}' is not from an earlier build and would be overwritten. Name another folder.")
    return manifests


def has_users_card(folder: Path) -> bool:
    """Whether the folder has a card that the user wrote or edited."""
    if not (folder / CARD).is_file():
        return False
    text = (folder / CARD).read_text(encoding="utf-8-sig", errors="replace")
    return text != _sealed(text.rpartition("\n<!--")[0])


def _sealed(text: str) -> str:
    # A push changes the usage's address, which is no edit.
    digest = hashlib.sha256(re.sub(r"(?m)^(import os|source = .*)\n", "", text).encode()).hexdigest()
    return f"{text}\n<!-- conceptlens rewrites this card until you edit it. {digest[:16]} -->\n"


def columns_metadata(files: Mapping[str, Path]) -> dict[str, Any]:
    """For a card, from a Parquet file of each variant. datasets 3 cannot read the columns' types from the file."""
    features = {name: Features.from_arrow_schema(pq.read_schema(file)) for name, file in files.items()}
    infos = DatasetInfosDict({name: DatasetInfo(features=each) for name, each in features.items()})
    metadata = DatasetCardData()
    infos.to_dataset_card_data(metadata)
    return metadata.to_dict()


def card(builder: type[Builder], manifests: Mapping[str, Mapping[str, Any]], *folders: Path) -> str:
    """The data set card for these variants, whose files lie in one of the `folders`."""
    variants = [name for name in builder.variants() if name in manifests]
    configs, table, facts = [], [], []
    for name in variants:
        manifest = manifests[name]
        content, rows = manifest["content"], manifest["rows"]
        files = [{"split": split, "path": shard_pattern(name, split, manifest)} for split in rows]
        default = {"default": True} if name == variants[0] else {}
        configs.append({"config_name": name, **default, "description": f"content {content}", "data_files": files})
        table.append(f"| `{name}` | {' | '.join(f'{rows.get(s, 0):,}' for s in ('train', 'validation', 'test'))} |")
        settings = {key: value for key, value in manifest.items() if key not in _IDENTITY}
        facts.append(f"### {name}\n\n```yaml\n{yaml.safe_dump(settings, sort_keys=False, default_flow_style=None)}```")
    licence = {"license": "other", "license_name": "terms-of-the-sources"}
    metadata = {"pretty_name": builder.TITLE, **licence, "language": ["en"], "tags": ["conceptlens"]}
    shards = {
        name: shard
        for name in variants
        for folder in folders
        for shard in sorted(folder.glob(f"{name}/*-{manifests[name]['content']}.parquet"))[:1]
    }
    header = yaml.safe_dump({**metadata, "configs": configs, **columns_metadata(shards)}, sort_keys=False)
    terms = "The sources keep their licences. The Apache-2.0 licence of conceptlens covers only its code."
    if any(manifests[name].get(PHOTOS) for name in variants):
        terms += " **The files hold third-party photos**, which their owners' terms may not let you share."
    sections = [
        f"---\n{header}---",
        f"# {builder.TITLE}",
        builder.ABOUT,
        _USAGE.format(variants[0]),
        "\n".join(["| Variant | Train | Validation | Test |", "|---|---|---|---|", *table]),
        "## Limits",
        LIMITS.get(builder.TITLE, "The rows inherit their source's gaps and biases."),
        "## Licences and credits",
        builder.CREDITS,
        terms,
        "## How it was built",
        "By `conceptlens dataset`, with these settings and counts.",
        *facts,
    ]
    return _sealed("\n\n".join(sections) + "\n")
