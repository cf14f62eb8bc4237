"""The `datasets` builder of robot domains."""

import pathlib
import tempfile
from collections.abc import Iterator
from typing import Any

import datasets
import pyarrow as pa
from datasets.builder import Key

from lilymix.errors import LilymixError
from lilymix.robots.domain import SPLITS
from lilymix.robots.planning.domains import plan_sources
from lilymix.robots.planning.rows import plan_batches, read_groups, write_batches
from lilymix.robots.reading import open_sources
from lilymix.robots.settings import RobotsSettings
from lilymix.robots.sources.arguments import SourceArguments
from lilymix.textfiles import check_names


class RobotDomainsBuilder(datasets.ArrowBasedBuilder):
    """Builds one domain of `robots build`'s sources into the `datasets` cache.

    ```python
    from lilymix import RobotDomainsBuilder

    builder = RobotDomainsBuilder("demos")
    builder.download_and_prepare()
    steps = builder.as_dataset("train")
    ```

    Args:
        config_name: The domain, where the sources give several.
        settings: Its `num_proc` sets the number of processes; that of `download_and_prepare` is not used.
    """

    def __init__(
        self,
        sources: SourceArguments,
        config_name: str | None = None,
        settings: RobotsSettings | None = None,
        **kwargs: Any,
    ) -> None:
        self.settings = settings or RobotsSettings()
        # All are planned, since another source may hold some of this domain's episodes, and decide their split.
        opened = open_sources(sources, self.settings)
        plans = {plan.domain.name: plan for plan in plan_sources(opened, self.settings, alone=len(opened) == 1)}
        if config_name is None and len(plans) > 1:
            raise LilymixError(f"A builder makes one domain. Pass one of these as config_name: {', '.join(plans)}.")
        check_names([name := config_name or next(iter(plans))], plans, "domain", "config_name")
        self.plan = plans[name]
        # Without the hash, `datasets` would serve its cached rows after a source changed.
        super().__init__(dataset_name="robots", config_name=name, hash=self.plan.fingerprint, **kwargs)

    def _info(self) -> datasets.DatasetInfo:
        return datasets.DatasetInfo("Robot demonstrations, a step a row.", features=self.plan.domain.features)

    def _split_generators(self, dl_manager: datasets.DownloadManager) -> list[datasets.SplitGenerator]:
        splits = [split for split in SPLITS if self.plan.domain.size(split)]
        return [datasets.SplitGenerator(name=split, gen_kwargs={"split": split}) for split in splits]

    def _generate_tables(self, split: str) -> Iterator[tuple[Key, pa.Table]]:
        with tempfile.TemporaryDirectory() as work:
            written = write_batches(plan_batches(self.plan, [split]), pathlib.Path(work), self.settings.num_proc)
            for number, table in enumerate(table for groups in written for table in read_groups(groups)):
                yield Key(0, number), table
