"""Write a robot dataset that holds chosen episodes of another."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from os import PathLike

import pyarrow as pa
import pyarrow.compute as pc

from lilymix.errors import LilymixError
from lilymix.fingerprints import digest
from lilymix.hub.cards import RunRecord
from lilymix.hub.dataset_writer import DatasetWriter
from lilymix.hub.output import OutputFolder
from lilymix.robots.dataset import KIND, RobotDataset
from lilymix.robots.domain import SPLITS, Domain, EpisodeList


def write_episodes(
    dataset: RobotDataset,
    episodes: Mapping[str, EpisodeList],
    output_dir: str | PathLike[str],
    weights: Mapping[str, float] | None = None,
    run: RunRecord | None = None,
    subset: Mapping[str, object] | None = None,
) -> RobotDataset:
    """Copy the first `steps` of each of a domain's training `episodes`, and its validation whole.

    A domain with no chosen episode is left out. Statistics stay those of the whole source, so that policies trained on
    different subsets work in the same units. `weights`, and `subset` (how the episodes were chosen), join the metadata.
    """
    domains = [_narrow(dataset.domain(name), chosen) for name, chosen in episodes.items() if chosen]
    if not domains:
        raise LilymixError(f"No episode of {dataset.name} was chosen, so there is nothing to write.")
    metadata = {
        "domains": [domain.to_dict() for domain in domains],
        "normalization": dataset.normalization,
        "settings": dataset.metadata["settings"],
        "subset_of": dataset.name,
        "subset": subset,
        "weights": None if weights is None else {name: float(weight) for name, weight in weights.items()},
    }
    run = run or RunRecord(data={"subset of": dataset.name})
    fingerprint = digest(dataset.digest, metadata, run)
    with OutputFolder(output_dir, KIND, inputs=[dataset.stored.path]) as output:
        if not output.is_current(fingerprint):
            writer = DatasetWriter(output)
            for domain in domains:
                copy_rows(dataset, domain, writer)
            writer.commit(metadata=metadata, run=run, default_config=domains[0].name, fingerprint=fingerprint)
    return RobotDataset(output_dir)


def copy_rows(dataset: RobotDataset, domain: Domain, writer: DatasetWriter) -> None:
    """Add the episodes that `domain` lists to `writer`, from the domain of that name in `dataset`."""
    for split in SPLITS:
        if domain.size(split):
            writer.add_tables(domain.name, split, domain.features, _tables(dataset, domain, split))


def _tables(dataset: RobotDataset, domain: Domain, split: str) -> Iterator[pa.Table]:
    wanted, steps = pa.array(domain.episodes[split].index), pa.array(domain.episodes[split].steps)
    for table in dataset.tables(domain.name, split):
        kept = table.filter(pc.less(table["frame_index"], steps.take(pc.index_in(table["episode_index"], wanted))))
        if len(kept):
            yield kept


def _narrow(domain: Domain, train: EpisodeList) -> Domain:
    if unknown := set(train.index) - set(domain.episodes["train"].index):
        raise LilymixError(f"The domain {domain.name!r} has no training episode {min(unknown)}.")
    return replace(
        domain,
        episodes=domain.episodes | {"train": train},
        full_size=sum(train.steps),
        full_episodes=len(train) + len(domain.episodes["validation"]),
    )
