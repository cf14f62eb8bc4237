"""Opening a dataset that lilymix wrote, in a folder or on the Hub."""

import glob
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import datasets
from datasets.exceptions import DatasetGenerationError
from tqdm.auto import tqdm

from lilymix.errors import LilymixError, first_line, format_list
from lilymix.fingerprints import digest
from lilymix.hub.caches import writing_cache
from lilymix.hub.cards import FORMAT_VERSION, read_card_header
from lilymix.hub.checksums import cached_digest, shard_digest
from lilymix.hub.locations import hub_reference, inside, locate, public_name
from lilymix.hub.output import CARD, changed_dataset
from lilymix.hub.upload import Artefact, PushResult, upload
from lilymix.textfiles import StrPath, check_names, read_json, read_text

_OLD_DATA = re.compile(r"data/[^/]+/\w+-\d{5}-[0-9a-f]{16}\.parquet|metadata-[0-9a-f]{16}\.json")
_MADE_BY = {"youtube-vln": "`lilymix tours build`", "robots": "`lilymix robots build`"}


@dataclass(frozen=True)
class StoredDataset:
    """A dataset as its card lists it. `shards` holds relative paths by config and split."""

    name: str
    path: Path
    kind: str
    metadata_file: str
    metadata: dict[str, Any]
    shards: dict[str, dict[str, list[str]]]

    @property
    def digest(self) -> str:
        """Changes with the rows or the metadata, and not with the folder's name or place."""
        return digest(self.metadata_file, self.shards)

    @property
    def configs(self) -> dict[str, dict[str, int]]:
        """Row counts by config and split."""
        return self.metadata["num_rows"]

    @property
    def shard_names(self) -> list[str]:
        return [name for splits in self.shards.values() for names in splits.values() for name in names]

    @property
    def artefact(self) -> Artefact:
        return Artefact(self.path, "dataset", self.kind, [*self.shard_names, self.metadata_file], _OLD_DATA)

    def changed_files(self) -> list[str]:
        """The files whose content is no longer what their names say."""
        names = tqdm(self.shard_names, desc=f"Checking {self.name}", unit=" shards", delay=2)
        changed = [name for name in names if cached_digest(inside(self.path, name)) != shard_digest(name)]
        if self.metadata_file != metadata_name(read_text(inside(self.path, self.metadata_file))):
            changed.append(self.metadata_file)
        return changed

    def files(self, config: str, split: str) -> list[Path]:
        check_names([config], self.shards, "config", self.name)
        check_names([split], self.shards[config], "split", f"{self.name}, config {config}")
        return [inside(self.path, name) for name in self.shards[config][split]]

    def push_to_hub(
        self, repo_id: str, private: bool = True, token: str | None = None, revision: str | None = None
    ) -> PushResult:
        """Publish the shards, the metadata and the card. A new repository is private unless `private=False`."""
        return upload(open_dataset(self.path).artefact, repo_id, private, token, revision)

    def load(self, config: str, split: str) -> datasets.Dataset:
        """The split's rows, memory-mapped from the `datasets` cache."""
        patterns = [glob.escape(str(file.absolute())) for file in self.files(config, split)]
        try:
            with writing_cache(datasets.config.HF_DATASETS_CACHE, "HF_DATASETS_CACHE"):
                return datasets.Dataset.from_parquet(patterns)
        except (DatasetGenerationError, ValueError, OSError) as error:
            raise LilymixError(
                f"Cannot read the {split} split of {config} in {self.path}: {first_line(error.__cause__ or error)} "
                f"If {datasets.config.HF_DATASETS_CACHE} holds a damaged copy, delete its `parquet` folder."
            ) from error


def open_dataset(source: StrPath, kind: str | None = None) -> StoredDataset:
    """Open a folder or an `ID@REVISION`, and check that it is a dataset of this kind, whole and as it was built."""
    stored = open_unchecked(source, kind)
    if changed := stored.changed_files():
        raise changed_dataset(stored.path, changed, source if hub_reference(source) else None)
    return stored


def open_unchecked(source: StrPath, kind: str | None = None) -> StoredDataset:
    """`open_dataset` without the check of the files' content."""
    # The card alone comes first, so that a wrong id does not download somebody's terabytes.
    header = read_card_header(locate(source, "dataset", [CARD]))
    ours = header.get("lilymix", {})
    way_out = f"Give a folder that {_MADE_BY.get(kind or '', 'lilymix')} wrote."
    if "metadata" not in ours or "configs" not in header:
        raise LilymixError(f"{source} is not a lilymix dataset: it has no {CARD} that lists its shards. {way_out}")
    if kind not in (None, ours["kind"]):
        raise LilymixError(f"{source} is a {ours['kind']} dataset, not a {kind} one. {way_out}")
    restore = "Undo the edits of `configs` and `lilymix`."
    edited = LilymixError(f"The header of the card of {source} no longer lists what was built. {restore}")
    if not isinstance(ours["format_version"], int) or not isinstance(ours["metadata"], str):
        raise edited
    if ours["format_version"] > FORMAT_VERSION:
        raise LilymixError(f"{source} has format version {ours['format_version']}. Upgrade lilymix to read it.")
    shards = _listed_shards(header["configs"])
    if shards is None:
        raise edited

    path = locate(source, "dataset")
    listed = (name for splits in shards.values() for names in splits.values() for name in names)
    if missing := [name for name in listed if not inside(path, name).is_file()]:
        raise LilymixError(f"{source} lacks {format_list(missing)}, which its card lists. Build or download it again.")
    metadata = read_json(inside(path, ours["metadata"]))
    if not isinstance(metadata, dict) or shards.keys() != set(metadata.get("num_rows", ())):
        raise edited
    return StoredDataset(public_name(source), path, ours["kind"], ours["metadata"], metadata, shards)


def metadata_name(text: str) -> str:
    return f"metadata-{digest(text)}.json"


def describe_shards(splits: Mapping[str, Sequence[str]]) -> str:
    """A config's description in the card. `datasets` keys its cache on the header, so it must change with the files."""
    return f"content {digest(splits)}"


def _listed_shards(configs: Any) -> dict[str, dict[str, list[str]]] | None:
    """By config and split. None if an edit of the card has changed the list, which would lose or repeat rows."""
    shards = {}
    try:
        for config in configs:
            splits = shards[config["config_name"]] = {entry["split"]: entry["path"] for entry in config["data_files"]}
            hashes = re.findall(r"content [0-9a-f]{16}", str(config.get("description")))
            if hashes not in ([], [describe_shards(splits)]):
                return None
    except (KeyError, TypeError):
        return None
    return shards
