"""R2R and REVERIE as a `datasets` builder over the published annotation files."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import datasets

from lilymix.errors import LilymixError, check_all
from lilymix.fingerprints import digest, file_digest
from lilymix.hub.cards import RunRecord
from lilymix.hub.dataset_writer import DatasetWriter
from lilymix.hub.output import OutputFolder
from lilymix.hub.stored import StoredDataset, open_dataset
from lilymix.textfiles import check_names
from lilymix.vln.matterport.annotations import TASKS, find_splits, read_annotations
from lilymix.workers import frozen_heap

FEATURES = datasets.Features(
    {
        "instr_id": datasets.Value("string"),
        "scan": datasets.Value("string"),
        "heading": datasets.Value("float64"),
        "instruction": datasets.Value("string"),
        "path": datasets.List(datasets.Value("string")),
        "object_id": datasets.Value("string"),
    }
)


class AnnotationsBuilder(datasets.GeneratorBasedBuilder):
    """One row for each instruction, and one split for each of the task's files in `folder`."""

    def __init__(self, task: str, folder: str | Path, **kwargs: Any) -> None:
        check_names([task], ("r2r", "reverie"), "task", "vln annotations")
        self.task, self.files = task, find_splits(folder, task)
        if not self.files:
            raise LilymixError(f"{folder} holds no {TASKS[self.task]}_SPLIT.json. Give the folder of annotation files.")
        if "all" in self.files:
            raise LilymixError(f"{self.files['all']}: `datasets` reserves the split name all. Rename or move the file.")
        self.digests = {path.name: file_digest(path) for path in self.files.values()}
        # Without a name and a hash of their own, the two tasks would share a cache that outlives a changed file.
        super().__init__(dataset_name=self.task, hash=digest(self.digests), **kwargs)

    def _info(self) -> datasets.DatasetInfo:
        return datasets.DatasetInfo(description=f"{TASKS[self.task]} navigation instructions", features=FEATURES)

    def _split_generators(self, dl_manager: Any) -> list[datasets.SplitGenerator]:
        check_all(lambda path: read_annotations(path, self.task), self.files.values())
        return [datasets.SplitGenerator(split, {"path": str(path)}) for split, path in self.files.items()]

    def _generate_examples(self, path: str) -> Iterator[tuple[str, dict[str, Any]]]:
        for episode in read_annotations(path, self.task):
            yield episode.instr_id, {name: getattr(episode, name) for name in FEATURES} | {"path": list(episode.path)}


@frozen_heap()
def build_annotations(task: str, folder: str | Path, output_dir: str | Path) -> StoredDataset:
    """Write a task's annotation files as a dataset folder that `load_dataset` opens and `lilymix push` publishes.

    ```python
    from lilymix import build_annotations

    print(build_annotations("r2r", "annotations", "my-r2r").configs)
    ```
    """
    builder = AnnotationsBuilder(task, folder)
    with OutputFolder(output_dir, task, inputs=[folder]) as output:
        if not output.is_current(builder.hash):
            writer = DatasetWriter(output)
            writer.add_builder(builder)
            writer.commit({"files": builder.digests}, RunRecord(data=builder.digests), fingerprint=builder.hash)
    return open_dataset(output_dir, task)
