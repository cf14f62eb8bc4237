"""Writing a dataset folder: content-named Parquet shards, their metadata, and the card that lists them."""

import itertools
import json
import logging
import re
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
from datasets.exceptions import DatasetGenerationError
from datasets.features.features import require_storage_embed
from datasets.table import table_cast

from lilymix.errors import LilymixError
from lilymix.fingerprints import digest, file_digest, to_plain
from lilymix.hub.cards import FORMAT_VERSION, RunRecord, render_card
from lilymix.hub.loaded import describe_config
from lilymix.hub.output import CARD, OutputFolder
from lilymix.hub.stored import describe_shards, metadata_name

logger = logging.getLogger(__name__)

SHARD_BYTES = 300_000_000
# Room for an encoder's ticks. A larger dictionary of values that never recur makes a file larger and slower to write.
DICTIONARY_BYTES = 2**16
_IMAGE_GROUP_ROWS = 100  # as in `datasets`, since reading one row reads its whole group


@contextmanager
def writing_shard(file: Path, features: datasets.Features) -> Iterator[Callable[[pa.Table], None]]:
    """A function that adds a table to the Parquet file, as a row group, or as several if it has many images.

    Pages end where their content says, as in the files of `datasets`, so that the Hub takes only those that changed.
    """
    schema = features.arrow_schema
    most_rows = _IMAGE_GROUP_ROWS if require_storage_embed(features) else None
    pages = {"use_content_defined_chunking": True, "write_page_index": True}
    with pq.ParquetWriter(file, schema, dictionary_pagesize_limit=DICTIONARY_BYTES, **pages) as writer:
        yield lambda table: writer.write_table(table_cast(table.combine_chunks(), schema), most_rows)


class DatasetWriter:
    """Collects shards in an output folder's stage. Until `commit`, readers see the previous dataset whole."""

    def __init__(self, output: OutputFolder, shard_bytes: int = SHARD_BYTES) -> None:
        self.output = output
        self.shard_bytes = shard_bytes
        self.rows: dict[str, dict[str, int]] = {}
        self._shards: dict[str, dict[str, list[str]]] = {}

    def add_builder(self, builder: datasets.DatasetBuilder, num_proc: int | None = None) -> None:
        """Run a builder and take its config's splits, leaving out empty ones."""
        # download_and_prepare deletes whatever else is in its folder, so it gets one of its own.
        workspace = self.output.stage / ".builder"
        try:
            builder.download_and_prepare(
                str((workspace / "shards").resolve()),
                file_format="parquet",
                max_shard_size=self.shard_bytes,
                num_proc=num_proc,
                verification_mode="no_checks",
            )
            for split in builder.info.splits:
                pattern = re.compile(rf".*-{re.escape(split)}(-\d+-of-\d+)?\.parquet")
                for file in sorted((workspace / "shards").iterdir()):
                    if pattern.fullmatch(file.name):
                        self.add_shard(builder.config.name, split, file)
        except DatasetGenerationError as error:
            if isinstance(error.__cause__, LilymixError | OSError):
                raise error.__cause__ from None
            raise
        finally:
            shutil.rmtree(workspace, ignore_errors=True)

    def add_tables(self, config: str, split: str, features: datasets.Features, tables: Iterable[pa.Table]) -> None:
        """Write tables of a split in order. None is divided between shards."""
        remaining = iter(tables)
        file = self.output.stage / ".shard"
        for first in remaining:
            with writing_shard(file, features) as write:
                size = 0
                for table in itertools.chain([first], remaining):
                    write(table)
                    size += table.nbytes
                    if size >= self.shard_bytes:
                        break
            self.add_shard(config, split, file)

    def add_shard(self, config: str, split: str, file: Path) -> None:
        """Move a finished Parquet file into the dataset, after the split's earlier ones."""
        rows = pq.read_metadata(file).num_rows
        if rows == 0:
            file.unlink()
            return
        shards = self._shards.setdefault(config, {}).setdefault(split, [])
        name = f"data/{_folder_name(config)}/{split}-{len(shards):05d}-{file_digest(file)}.parquet"
        (self.output.stage / name).parent.mkdir(parents=True, exist_ok=True)
        file.replace(self.output.stage / name)
        shards.append(name)
        counts = self.rows.setdefault(config, {})
        counts[split] = counts.get(split, 0) + rows

    def commit(
        self,
        metadata: Mapping[str, Any],
        run: RunRecord | None = None,
        default_config: str | None = None,
        fingerprint: str | None = None,
    ) -> None:
        """Publish the shards, and whatever else was staged, by replacing the card.

        The card's template sees `metadata` and `splits` ({config: {split: rows}}).
        """
        if not self._shards:
            raise LilymixError(f"There are no rows to write to {self.output.path}. Check the sources.")
        content = {**metadata, "format_version": FORMAT_VERSION, "kind": self.output.kind, "num_rows": self.rows}
        text = json.dumps(content, indent=1, default=to_plain) + "\n"
        metadata_file = metadata_name(text)
        (self.output.stage / metadata_file).write_text(text, encoding="utf-8")

        # To `datasets`, a config of that name is the default whatever the card says, and two defaults are an error.
        default = next(name for name in ("default", default_config, *self._shards) if name in self._shards)
        configs = [
            {
                "config_name": config,
                "description": describe_shards(splits),
                "data_files": [{"split": split, "path": shards} for split, shards in splits.items()],
            }
            | ({"default": True} if config == default else {})
            for config, splits in self._shards.items()
        ]
        stored = json.loads(text)
        content_digest = digest(metadata_file, self._shards)
        infos = [
            {"config_name": config, "description": describe_config(stored, config, self.output.name, content_digest)}
            for config in self._shards
        ]
        header = {"configs": configs, "dataset_info": infos, "lilymix": {"metadata": metadata_file}}
        card = render_card(self.output.kind, self.output.name, run, header, metadata=stored, splits=self.rows)
        (self.output.stage / CARD).write_text(card, encoding="utf-8")
        self.output.commit(fingerprint)
        if re.search(r"[\[*?]", str(place := self.output.path.resolve())):
            logger.warning("`load_dataset` takes [, * and ? for a pattern. To use it, rename or move %s.", place)


def _folder_name(config: str) -> str:
    """A name that is safe as a path and as a glob, and distinct even where the file system ignores case."""
    safe = re.sub(r"[^a-z0-9_-]+", "-", config.lower()).strip("_-")[:48]
    return safe if safe == config else f"{safe}-{digest(config)[:8]}".lstrip("-")
