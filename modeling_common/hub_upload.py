"""Sending an artefact's files to the Hub, so that one commit makes the change."""

import hashlib
import json
import logging
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from huggingface_hub import (
    CommitInfo,
    CommitOperation,
    CommitOperationAdd,
    CommitOperationDelete,
    HfApi,
    SpaceHardware,
    get_token,
)
from huggingface_hub.errors import HfHubHTTPError
from huggingface_hub.utils import validate_repo_id

from modeling_common.cards import CARD, addressed, join_card, read_card, split_card
from modeling_common.errors import InputError, ResourceError
from modeling_common.hub_errors import LOG_IN, explained

logger = logging.getLogger("conceptlens.hub")

# Lists what a push wrote, so that the next one removes our stale files and none of the user's.
RECORD = ".conceptlens.json"
_CONTENT = (".safetensors", ".bin", ".parquet", ".py")
_SHARDS_A_COMMIT = 50  # the Hub advises fewer than 100 files
_NEEDED_METADATA = ("configs", "dataset_info", "sdk", "sdk_version", "app_file", "python_version")


@dataclass
class Upload:
    """An artefact's files by their place in the repository. A `generated` card gives way to one edited on the Hub."""

    repo_type: str
    files: dict[str, Path | bytes]
    card: str
    generated: bool
    hardware: SpaceHardware | None = None
    user_data: list[str] = field(default_factory=list)  # the kinds of it that the files hold, in words


@dataclass(repr=False)  # a repr would show the token
class Destination:
    """A repository, with the options of transformers' `push_to_hub`. Only `private=False` makes a public one."""

    repo_id: str
    _: KW_ONLY
    private: bool | None = True
    token: str | bool | None = None
    revision: str | None = None
    create_pr: bool = False
    commit_message: str | None = None
    commit_description: str | None = None

    def __post_init__(self) -> None:
        self.private = self.private is not False
        try:
            validate_repo_id(self.repo_id or "")
        except ValueError as error:
            raise InputError(
                f"{self.repo_id!r} is not a repository id. Write it as USER/NAME, in letters, digits, '-', '_' and '.'."
            ) from error

    def send(self, upload: Upload) -> CommitInfo:
        """Create the repository if need be, and make it hold the upload in place of an earlier one."""
        if self.token is False or not (self.token if isinstance(self.token, str) else get_token()):
            raise ResourceError(f"There is no Hugging Face token, so nothing was pushed. {LOG_IN}")
        api = HfApi(token=self.token)
        with explained(self.repo_id):
            # All is read at one commit, and the Hub refuses ours unless that is still the newest.
            parent = self._open(api, upload)
            present = set(api.list_repo_files(self.repo_id, repo_type=upload.repo_type, revision=parent))
            read = partial(self._read, api, upload, parent)
            record = self._record(read, present)
            card = addressed(upload.card, self.repo_id)
            written = {"format_version": 1, "files": sorted(upload.files)}
            if upload.generated:
                written["card"] = _summary(card)
                # The Hub gives a new Space a card of its own, which is nobody's work.
                if CARD in present and (record is not None or upload.repo_type != "space"):
                    card = _with_edits(card, read(CARD), (record or {}).get("card", {}))
            stale = sorted(present.intersection((record or {}).get("files", [])) - upload.files.keys())
            files = {**upload.files, CARD: card.encode()}
            if stale:
                logger.info("Removing %d files of the earlier push: %s", len(stale), ", ".join(stale))
            commit = partial(
                api.create_commit,
                self.repo_id,
                repo_type=upload.repo_type,
                revision=self.revision,
                create_pr=self.create_pr,
                commit_message=self.commit_message or "Upload with conceptlens",
                commit_description=self.commit_description,
            )
            *early, last = _commits(files, stale, present, record or {}, written)
            for operations in early:
                parent = commit(operations, parent_commit=parent).oid
            return commit(last, parent_commit=parent)

    def _open(self, api: HfApi, upload: Upload) -> str | None:
        """Make sure of the repository, its visibility and the branch, and return the branch's newest commit."""
        if "/" not in self.repo_id:
            self._create(api, upload)  # the answer names the user
        try:
            info = api.repo_info(self.repo_id, repo_type=upload.repo_type)
        except HfHubHTTPError as error:
            if error.response.status_code not in (401, 404):
                raise
            info = None
            self._create(api, upload)
        if info and self.private and info.private is False:
            raise InputError(
                f"'{self.repo_id}' exists and is public, so nothing was pushed. To publish, pass --public or "
                "private=False. Otherwise make it private in its settings, or name another repository."
            )
        if info and upload.hardware:
            api.request_space_hardware(self.repo_id, upload.hardware)
        if info and info.private and not self.private:
            logger.warning("'%s' exists and stays private. Make it public in its settings on the Hub.", self.repo_id)
            self.private = True
        if self.revision and not self.revision.startswith("refs/pr/") and not self.create_pr:
            api.create_branch(self.repo_id, branch=self.revision, repo_type=upload.repo_type, exist_ok=True)
        return api.repo_info(self.repo_id, repo_type=upload.repo_type, revision=self.revision).sha

    def _create(self, api: HfApi, upload: Upload) -> None:
        sdk = split_card(upload.card)[0].get("sdk") if upload.repo_type == "space" else None
        self.repo_id = api.create_repo(
            self.repo_id,
            repo_type=upload.repo_type,
            private=self.private,
            space_sdk=sdk,
            space_hardware=upload.hardware,
            exist_ok=True,
        ).repo_id

    def _record(self, read: Callable[[str], str], present: set[str]) -> dict[str, Any] | None:
        """What the last push wrote. Refuses a repository that holds another's model, data or code."""
        if RECORD in present:
            text = read(RECORD)
            try:
                return dict(json.loads(text))
            except (ValueError, TypeError):
                logger.warning("%s in '%s' is damaged, so older files are not removed.", RECORD, self.repo_id)
                return {}
        if foreign := sorted(name for name in present if name.endswith(_CONTENT)):
            raise InputError(
                f"'{self.repo_id}' holds files that conceptlens did not push, such as {foreign[0]}, so nothing was "
                "pushed. Name a new repository, or delete them there first."
            )
        return None

    def _read(self, api: HfApi, upload: Upload, commit: str | None, name: str) -> str:
        with tempfile.TemporaryDirectory() as cache:
            path = api.hf_hub_download(self.repo_id, name, repo_type=upload.repo_type, revision=commit, cache_dir=cache)
            return read_card(Path(path))


def _commits(
    files: dict[str, Path | bytes], stale: list[str], present: set[str], record: dict[str, Any], written: dict[str, Any]
) -> list[list[CommitOperation]]:
    """One commit, unless there are many shards. Their names hold their content, so the card switches to the new ones.

    Each commit records all of our files that are then there, so that a broken push can be finished.
    """

    def change(added: Iterable[str], removed: Iterable[str], state: dict[str, Any]) -> list[CommitOperation]:
        contents = {**{name: files[name] for name in added}, RECORD: json.dumps(state, indent=1).encode()}
        return [*(CommitOperationAdd(*file) for file in contents.items()), *map(CommitOperationDelete, removed)]

    def batches(names: list[str]) -> list[list[str]]:
        return [names[start : start + _SHARDS_A_COMMIT] for start in range(0, len(names), _SHARDS_A_COMMIT)]

    shards, old = ([name for name in names if name.endswith(".parquet")] for names in (files, stale))
    if max(len(shards), len(old)) <= _SHARDS_A_COMMIT:
        return [change(files, stale, written)]
    ours, new = {"files": sorted({*written["files"], *stale})}, [name for name in shards if name not in present]
    return [
        *(change(batch, [], written | {"card": record.get("card", {})} | ours) for batch in batches(new)),
        change([name for name in files if name not in shards], [], written | ours),
        *(change([], batch, written | ours if batch[-1] != stale[-1] else written) for batch in batches(stale)),
    ]


def _summary(card: str) -> dict[str, Any]:
    """Enough of a generated card to tell later what was edited."""
    metadata, text = split_card(card)
    return {"metadata": metadata, "text": hashlib.sha256(text.encode()).hexdigest()}


def _with_edits(card: str, on_hub: str, last_pushed: dict[str, Any]) -> str:
    """The new card with what was edited on the Hub, save the metadata that the new files need in order to load."""
    (metadata, text), (their_metadata, their_text) = split_card(card), split_card(on_hub)
    before = last_pushed.get("metadata", {})
    edits = {key: value for key, value in their_metadata.items() if value != before.get(key)}
    needed = {key: metadata[key] for key in _NEEDED_METADATA if key in metadata}
    if their_text.strip() not in ("", text.strip()) and _summary(on_hub)["text"] != last_pushed.get("text"):
        logger.warning("The card on the Hub has your text, which stays. Check its figures, or delete it to renew it.")
        text = their_text
    elif not edits:
        return card
    if edits.get("license", "other") != "other":
        metadata.pop("license_name", None)
    return join_card({**metadata, **edits, **needed}, text)
