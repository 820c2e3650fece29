"""Choosing the files of a built data set that go to the Hub."""

from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import pyarrow.parquet as pq

from conceptlens.messages import InputError, logger
from conceptlens.workflows.building import BUILDERS
from dataset_scripts.export import MANIFEST, PHOTOS, card, has_users_card, read_manifests, shard_pattern
from modeling_common.cards import CARD, read_card, split_card
from modeling_common.hub_upload import Upload


def dataset_upload(folder: Path) -> Upload:
    """Every variant's shards and manifest. Warns if they hold other people's photos."""
    manifests = read_manifests(folder)
    title = next(iter(manifests.values()))["dataset"]
    builder = next((each for each in map(resolve_name, BUILDERS.values()) if title == each.TITLE), None)
    if builder is None:
        raise InputError(f"'{folder}' holds '{title}', which this conceptlens does not know. Upgrade conceptlens.")
    paths = []
    for variant, manifest in manifests.items():
        if variant not in builder.variants() or manifest["dataset"] != title:
            raise InputError(f"'{folder / variant}' is not a variant of {title}. Move it out of '{folder}'.")
        paths += [folder / variant / MANIFEST, *_shards(folder, variant, manifest)]
    if any(manifest.get(PHOTOS, True) for manifest in manifests.values()):
        logger.warning(
            "Warning: '%s' holds third-party photos, whose terms may forbid uploading them even to a private "
            "repository. %s",
            folder,
            builder.CREDITS,
        )

    files: dict[str, Path | bytes] = {path.relative_to(folder).as_posix(): path for path in paths}
    ours = card(builder, manifests, folder).replace("import os\n", "")  # only a folder's address needs it
    columns = dict.fromkeys(name for path in paths if path.suffix == ".parquet" for name in pq.read_schema(path).names)
    user_data = [f"the data set's rows ({', '.join(columns)})", "the settings of its build"]
    if not has_users_card(folder):
        return Upload("dataset", files, ours, generated=True, user_data=user_data)
    theirs = read_card(folder / CARD)
    if split_card(theirs)[0].get("configs") != split_card(ours)[0]["configs"]:
        raise InputError(
            f"The `configs` in '{folder / CARD}' do not match the files, so the data set would not load. Restore "
            "them, or move the card away to push a new one."
        )
    return Upload("dataset", files, theirs, generated=False, user_data=user_data)


def _shards(folder: Path, variant: str, manifest: dict[str, Any]) -> list[Path]:
    paths = []
    for split in manifest["rows"]:
        shards = sorted(folder.glob(shard_pattern(variant, split, manifest)))
        if not shards or f"-of-{len(shards):05d}-" not in shards[0].name:
            raise InputError(f"'{folder / variant}' lacks files of its {split} split. Build it again.")
        paths += shards
    return paths
