"""Real and rendered clips with known walks, built with the real models."""

import json

import av
import pytest

from benchmarks.statements import span, statements, stored_pairs
from benchmarks.tours_truth import judge, read_truth
from benchmarks.tours_variants import outlines, write_variants
from lilymix import TourSettings, build_tours
from lilymix.tours.language.route import Enter, Look, Stairs
from tests.support.tours import models_loaded_once, write_video  # noqa: F401

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("models_loaded_once")]


@pytest.fixture(scope="module")
def truths(shared_data):
    entries = json.loads((shared_data / "walks/truth.json").read_text())
    return {name: read_truth(entries[name]) for name in ("r2r_115", "rxr_1101", "real_stairs")}


@pytest.fixture(scope="module")
def pairs(shared_data, truths, tmp_path_factory, models_loaded_once):  # noqa: F811
    folder = tmp_path_factory.mktemp("walks")
    videos = [shared_data / f"walks/{name}.mp4" for name in truths]
    videos += write_variants(shared_data / "walks/real_stairs.mp4", folder)
    with av.open(shared_data / "walks/rxr_1101.mp4") as video:
        climb = [frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)][8:53]
    videos += [write_video(folder / "descent.mp4", climb[::-1], 4), shared_data / "field/timelapse/timelapse_1.mp4"]
    return stored_pairs(build_tours(videos, folder / "tours", TourSettings(detector="none", room_model="none")).path)


def events(pairs, kind):
    return [event for event in pairs[0].trajectory.route.events if isinstance(event, kind)]


@pytest.mark.parametrize("name", ["r2r_115", "rxr_1101"])
def test_the_big_turns_are_said_none_is_false_and_the_export_replays(pairs, truths, name):
    counts = list(judge(name, pairs[name], truths[name]))
    assert dict(counts)["big turns said"] == dict(counts)["big turns"] >= 2
    assert all(arrived for measure, arrived in counts if measure == "replays arrived")
    assert all(each.true for each in statements(pairs[name][0], truths[name]) if each.kind in ("turn", "climb"))


def test_a_descent_is_told_from_a_climb(pairs):
    assert [[event.direction for event in events(pairs[name], Stairs)] for name in ("rxr_1101", "descent")] == [
        ["up"],
        ["down"],
    ]


@pytest.mark.parametrize("variant", ["", ", half rate", ", bars"])
def test_a_real_excerpt_lies_in_two_paths_also_at_half_its_rate_and_between_bars(pairs, variant):
    """They are parted by a bare wall, on which the cut can fall a second earlier or later."""
    spans = {span(pair) for pair in pairs[f"real_stairs{variant}"]}
    assert len({second for start, end in spans for second in range(int(start), int(end) + 1)}) >= 0.7 * 15
    assert len(pairs[f"real_stairs{variant}"][0].tour.stretches) == 2


@pytest.mark.parametrize("variant", ["half rate", "bars"])
def test_the_frame_rate_and_bars_alone_change_no_path(pairs, variant):
    original, copy = pairs["real_stairs"], pairs[f"real_stairs, {variant}, lossless"]
    assert outlines(copy) == outlines(original) and len(outlines(copy)) == 2
    assert list(map(span, copy[:2])) == list(map(span, original[:2]))


def test_a_sped_up_walk_stays_whole_and_enters_its_rooms(pairs):
    assert span(pairs["timelapse_1"][0]) == (0, 12)  # its last second is a look round
    assert {"dining room", "living room"} <= {event.place.room for event in events(pairs["timelapse_1"], Enter)}
    assert len(events(pairs["timelapse_1"], Look)) <= 1
