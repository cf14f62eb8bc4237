"""The `datasets` builder of robot domains."""

import pathlib
from collections.abc import Iterator, Sequence
from typing import Any

import datasets
import pyarrow as pa
from datasets.builder import Key

from lilymix.errors import LilymixError
from lilymix.robots.domain import SPLITS
from lilymix.robots.planning.domains import DomainPlan, plan_sources
from lilymix.robots.planning.opening import open_sources
from lilymix.robots.planning.rows import split_tables
from lilymix.robots.settings import RobotsSettings
from lilymix.textfiles import StrPath, check_names


class RobotDomainsBuilder(datasets.ArrowBasedBuilder):
    """Builds one domain, which is one config. `build_robots` runs a builder for each and publishes them together.

    Args:
        sources: `[NAME=]SOURCE` arguments, as `robots build` takes them, or a domain that is already planned.
        config_name: The domain, where the sources give several.
        settings: Its `num_proc` sets the number of processes; that of `download_and_prepare` is not used.
        work_dir: Where finished batches are kept, so that an interrupted build resumes.
    """

    def __init__(
        self,
        sources: StrPath | Sequence[StrPath] | DomainPlan,
        config_name: str | None = None,
        settings: RobotsSettings | None = None,
        work_dir: pathlib.Path | None = None,
        **kwargs: Any,
    ) -> None:
        self.settings = settings or RobotsSettings()
        self.plan = sources if isinstance(sources, DomainPlan) else _plan(sources, config_name, self.settings)
        self.work_dir = work_dir
        # Without the hash, `datasets` would serve its cached rows after a source changed.
        super().__init__(dataset_name="robots", config_name=self.plan.domain.name, hash=self.plan.fingerprint, **kwargs)

    def _info(self) -> datasets.DatasetInfo:
        return datasets.DatasetInfo(
            description="Robot demonstrations, a step a row.", features=self.plan.domain.features
        )

    def _split_generators(self, dl_manager: datasets.DownloadManager) -> list[datasets.SplitGenerator]:
        splits = [split for split in SPLITS if self.plan.domain.size(split)]
        return [datasets.SplitGenerator(name=split, gen_kwargs={"split": split}) for split in splits]

    def _generate_tables(self, split: str) -> Iterator[tuple[Key, pa.Table]]:
        for number, table in enumerate(split_tables(self.plan, split, self.work_dir, self.settings.num_proc)):
            yield Key(0, number), table


def _plan(arguments: StrPath | Sequence[StrPath], name: str | None, settings: RobotsSettings) -> DomainPlan:
    # All of them, since another source may hold some of this domain's episodes, and decide their split.
    opened = open_sources(arguments, settings)
    plans = {plan.domain.name: plan for plan in plan_sources(opened, settings, alone=len(opened) == 1)}
    if name is None and len(plans) > 1:
        raise LilymixError(f"A builder makes one domain. Pass one of these as config_name: {', '.join(plans)}.")
    name = name or next(iter(plans))
    check_names([name], plans, "domain", "config_name")
    return plans[name]
