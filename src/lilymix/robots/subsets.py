"""Write a robot dataset that holds chosen episodes of another."""

import json
from collections.abc import Mapping
from dataclasses import replace
from os import PathLike

from lilymix.errors import LilymixError
from lilymix.fingerprints import digest
from lilymix.hub.cards import RunRecord
from lilymix.hub.dataset_writer import DatasetWriter
from lilymix.hub.output import OutputFolder, replace_file
from lilymix.robots.dataset import KIND, LOCATIONS_FILE, RobotDataset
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
    kept = dataset.select({name: dataset.domain(name).episodes | {"train": train} for name, train in episodes.items()})
    domains = [
        replace(domain, full_size=domain.size(), full_episodes=sum(map(len, domain.episodes.values())))
        for domain in kept.domains.values()
    ]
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
                copy_rows(kept, domain, writer)
            writer.commit(metadata=metadata, run=run, default_config=domains[0].name, fingerprint=fingerprint)
        replace_file(output.private / LOCATIONS_FILE, json.dumps(dataset.source_locations()))
    return RobotDataset(output_dir)


def copy_rows(dataset: RobotDataset, domain: Domain, writer: DatasetWriter) -> None:
    for split in SPLITS:
        writer.add_tables(domain.name, split, domain.features, dataset.tables(domain.name, split))
