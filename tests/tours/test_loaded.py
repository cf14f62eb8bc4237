"""Tours as `load_dataset` returns them, and as users then change them."""

from pathlib import Path

import pytest
from datasets import Dataset, concatenate_datasets, load_dataset

from lilymix import LilymixError, LilyTrainer, PretrainingConfig, PretrainingDataset, TourDataset
from lilymix.hub.loaded import describe_config
from lilymix.hub.stored import StoredDataset
from tests.support.hub import USER

RELEASED = Path(__file__).parents[1] / "fixtures" / "v2"


@pytest.fixture(scope="module")
def frames():
    return load_dataset(str(RELEASED / "youtube-vln"), "frames", split="train")


@pytest.fixture
def args(tmp_path):
    return PretrainingConfig(str(tmp_path), max_steps=1, per_device_train_batch_size=2, eval_samples=2)


def test_shuffled_rows_give_the_samples_of_the_folder(artefacts):
    folder = str(artefacts / "youtube-vln")
    stored = PretrainingDataset.from_tours(folder)
    loaded = PretrainingDataset.from_tours(load_dataset(folder, "frames").shuffle(seed=0).map(lambda _: {"mine": 1}))
    assert [loaded[n].instruction.text for n in range(20)] == [stored[n].instruction.text for n in range(20)]
    for what in ("encoder", "rooms", "objects", "feature_size"):
        assert getattr(loaded.domains[0].dataset, what) == getattr(stored.domains[0].dataset, what)


def test_rows_of_the_release_keep_a_starting_models_projection_and_say_what_they_lack(frames, args):
    trainer = LilyTrainer(RELEASED / "lily", args, frames)
    tours = trainer.train_dataset.domains[0].dataset
    assert tours.rooms == TourDataset(RELEASED / "youtube-vln").rooms
    assert trainer.model.config.encoder_name == TourDataset(RELEASED / "youtube-vln").encoder
    assert "which encoder" in " ".join(trainer.run_record().notes)
    assert trainer.train().global_step == 1


def test_no_path_crosses_frames_that_a_filter_took_out(frames):
    def crosses(tours):
        samples = PretrainingDataset.from_tours(tours)
        trajectories = (samples[n].trajectory for n in range(100))
        tour = samples.domains[0].dataset.tour(samples.domains[0].train[0])
        spans = (tour.timestamps[[each.visits[0].key, each.visits[-1].key]] for each in trajectories)
        return any(start < 20 and end > 22 for start, end in spans)

    broken = frames.filter(lambda time: not 20 <= time <= 22, input_columns="timestamp")
    assert crosses(frames) and not crosses(broken)
    assert "2 videos" in TourDataset(broken).notes[-1]


def test_namesakes_of_two_datasets_stay_two_videos(frames):
    tours = TourDataset(concatenate_datasets([frames, frames]))
    assert tours.video_ids("train") == ["house_0", "house_0 (2)", "house_1", "house_1 (2)"]
    assert tours.tour("house_0 (2)").visits == tours.tour("house_0").visits


def test_a_dict_gives_domains_and_eval_dataset_gives_their_test_videos(frames, args):
    first, second = (frames.filter(lambda row, n=n: row["video_id"] == f"house_{n}") for n in range(2))
    trainer = LilyTrainer(RELEASED / "lily", args, {"mine": first}, eval_dataset={"mine": second})
    (domain,) = trainer.train_dataset.domains
    assert (domain.name, domain.train, domain.held_out) == ("mine", ("house_0",), ("house_1",))


def test_pairs_and_a_filter_that_leaves_no_path_are_refused_with_the_way_out(frames, args):
    with pytest.raises(LilymixError, match=r'load_dataset\(\.\.\., "frames"\)'):
        LilyTrainer(RELEASED / "lily", args, load_dataset(str(RELEASED / "youtube-vln")))
    with pytest.raises(LilymixError, match="filtering whole videos"):
        LilyTrainer(RELEASED / "lily", args, frames.filter(lambda time: time in (0, 2, 30), input_columns="timestamp"))


def test_pairs_are_read_only_when_they_are_asked_for(monkeypatch):
    read = []
    load = StoredDataset.load
    monkeypatch.setattr(
        StoredDataset, "load", lambda self, config, split: read.append(config) or load(self, config, split)
    )
    samples = PretrainingDataset.from_tours(RELEASED / "youtube-vln")
    assert samples[0].instruction.text and read == ["frames"]
    assert next(samples.domains[0].dataset.walks("train")).instruction and read == ["frames", "pairs"]


def test_a_dataset_pushes_itself_privately(hub):
    tours = TourDataset(RELEASED / "youtube-vln")
    assert tours.push_to_hub(f"{USER}/tours").private and TourDataset(f"{USER}/tours").digest == tours.digest


def test_held_out_footage_is_never_learned_from(frames, args):
    for shuffle in (True, False):
        with pytest.raises(LilymixError, match="`filter` on video_id"):
            LilyTrainer(RELEASED / "lily", args, frames.train_test_split(0.2, shuffle=shuffle, seed=0))
    first, second = (frames.filter(lambda row, n=n: row["video_id"] == f"house_{n}") for n in range(2))
    with pytest.raises(LilymixError, match="holds a path"):
        LilyTrainer(RELEASED / "lily", args, first.select([0]), second)
    trainer = LilyTrainer(RELEASED / "lily", args, {"train": first, "validation": second})
    assert trainer.train_dataset.domains[0].held_out == ("house_1",)
    assert trainer.evaluate(second)["eval_loss"] > 0


@pytest.mark.parametrize("worded_by", ["template", "describer"])
def test_rows_say_that_they_lack_a_describers_texts(frames, worded_by):
    metadata = TourDataset(RELEASED / "youtube-vln").metadata | {"totals": {"instruction_sources": {worded_by: 3}}}
    info = frames.info.copy()
    info.description = describe_config(metadata, "frames", "tours", "digest")
    notes = TourDataset(Dataset(frames.data, info=info)).notes
    assert any("describer's texts" in note for note in notes) == (worded_by == "describer")
