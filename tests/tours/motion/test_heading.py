import itertools

import cv2
import numpy as np
import pytest

from lilymix.errors import LilymixError
from lilymix.tours.action_model.poses import read_headings
from lilymix.tours.motion import heading
from lilymix.tours.motion.turns import angle_to_action, wrap
from lilymix.tours.settings import TourSettings
from lilymix.tours.video.frames import read_frames
from lilymix.tours.video.sources import find_sources
from tests.support.motion import dissolve, fade, follow, trained_model, views, walk


@pytest.fixture(scope="module")
def model():
    return trained_model()


@pytest.fixture(scope="module")
def here():
    return views(0, np.arange(10) * 2.0)


@pytest.fixture(scope="module")
def elsewhere():
    return views(1, 90 - np.arange(10) * 2.0)


def held(images, frames=5):
    return [image for image in images for _ in range(frames)]


def real(path):
    (source,) = find_sources(path)
    return [frame.rgb(320) for frame in read_frames(source, 5)]


def test_a_walk_is_tracked_and_sampling_only_picks_from_it(model):
    images, truth = walk(0, 0, 46)
    track = follow(model, images, every=5)
    assert np.ptp(truth) > 45
    assert track.headings == pytest.approx(truth[::5], abs=4)
    assert track.sources == ["tracking"] * 10
    assert track.stretch_ids.tolist() == [0] * 10


def test_the_heading_is_unwrapped_past_a_full_circle(model):
    track = follow(model, views(0, np.arange(0, -401, -16)), every=5)
    assert track.headings == pytest.approx(np.arange(0, -401, -80), abs=6)


def test_the_model_alone_gives_every_turn_and_a_mirror_reverses_it(model):
    images = views(0, np.arange(11) * 6.0)
    track = follow(model, images, every=5, actions="model")
    mirrored = follow(model, [image[:, ::-1] for image in images], every=5, actions="model")
    assert track.sources == ["model"] * 3
    assert track.headings == pytest.approx([0, 30, 60], abs=5)
    assert mirrored.headings == pytest.approx(-track.headings, abs=0.05)


def test_the_model_answers_where_tracks_fail(model, monkeypatch):
    images = views(0, [0, 30], moves=[(0, 0), (0, 0.8)])
    monkeypatch.setattr(heading, "track", lambda *_: None)
    track = follow(model, held(images), every=5)
    assert track.sources[1] == "model"
    assert track.headings[1] == pytest.approx(30, abs=8)


@pytest.mark.parametrize("actions", ["auto", "model"])
@pytest.mark.parametrize("repeats", [1, 5], ids=["frame folder", "slide show"])
def test_at_one_picture_a_second_a_view_that_matches_nothing_is_a_cut(model, repeats, actions):
    images = held(views(0, [0, 10, 140, 150]), repeats)
    track = follow(model, images, fps=repeats, every=repeats, actions=actions)
    assert [source == "unknown" for source in track.sources] == [False, False, True, False]
    assert track.headings == pytest.approx([0, 10, 10, 20], abs=3)
    assert track.stretch_ids.tolist() == [0, 0, 1, 1]


@pytest.mark.parametrize("actions", ["auto", "model"])
def test_a_hard_cut_ends_the_stretch(model, here, elsewhere, actions):
    track = follow(model, here[:7] + elsewhere[:9], every=5, actions=actions)
    assert track.stretch_ids.tolist() == [0, 0, 1, 1]
    assert [source == "unknown" for source in track.sources] == [False, False, True, False]
    assert track.headings == pytest.approx([0, 10, 10, 0], abs=3)


@pytest.mark.parametrize("edit", [fade, lambda a, b: dissolve(a, b, 4)], ids=["fade", "dissolve"])
def test_a_soft_edit_ends_the_stretch(model, here, elsewhere, edit):
    stretches = follow(model, edit(here, elsewhere)).stretch_ids
    assert stretches[0] == stretches[2] < stretches[-3] == stretches[-1]


def test_a_cut_from_a_camera_at_rest_is_found(model, here, elsewhere):
    assert follow(model, here[:3] + held(here[3:4], 7) + elsewhere[:6], every=5).stretch_ids.tolist() == [0, 0, 1, 1]


def test_a_slide_that_its_codec_sharpens_is_still_a_slide(model):
    slides = views(0, [0, 10, 20, 30])
    images = [frame for slide in slides for frame in [cv2.blur(slide, (3, 3)) // 8 * 8 + 5, *held([slide], 4)]]
    assert follow(model, images, every=5).stretch_ids.tolist() == [0] * 4


@pytest.mark.parametrize("glitch", ["black", "flash", "hand"])
def test_a_moment_without_a_view_is_bridged(model, here, elsewhere, glitch):
    lost = {"black": here[0] * 0, "flash": here[0] * 0 + 255, "hand": elsewhere[0]}[glitch]
    track = follow(model, [*here[:4], lost, *here[5:]], every=3)
    assert track.stretch_ids.tolist() == [0] * 4
    assert "unknown" not in track.sources
    assert track.headings == pytest.approx([0, 6, 12, 18], abs=1)


def test_blank_frames_at_either_end_have_unknown_turns(model, here):
    black = [here[0] * 0] * 2
    track = follow(model, black + here[:3] + black)
    assert track.sources[1:] == ["unknown", "unknown", "tracking", "tracking", "unknown", "unknown"]
    assert track.headings == pytest.approx([0, 0, 0, 2, 4, 4, 4], abs=0.5)
    assert track.stretch_ids.tolist() == [0] * 7
    assert follow(model, black).sources[1:] == ["unknown"]
    assert follow(model, []).sources == []


@pytest.mark.parametrize("bearing", [0, 90, -90, 180])
def test_the_bearing_is_the_way_moved_from_the_way_looked(model, bearing):
    step = 0.12 * np.array([np.sin(np.radians(bearing)), np.cos(np.radians(bearing))])
    travel = follow(model, views(0, [0] * 6, moves=np.arange(6)[:, None] * step), every=5).travel
    assert travel.motions == ["unknown", "moving"]
    assert abs(wrap(travel.bearings[1] - bearing)) < 15


def test_a_pan_on_the_spot_and_a_still_have_no_bearing(model, here):
    for images in (here, held(here[:1], 10)):
        travel = follow(model, images, every=4).travel
        assert travel.motions[1:] == ["standing"] * 2 and np.isnan(travel.bearings).all()


def test_nothing_is_said_of_the_way_across_a_cut(model, here, elsewhere):
    assert follow(model, here[:7] + elsewhere[:4], every=5).travel.motions[2] == "unknown"


def test_photos_of_mixed_shapes_give_no_turn(model, here):
    assert follow(model, [here[0], here[1][:, :200]], fps=1).sources[1] == "unknown"


def test_an_unknown_mode_is_refused():
    with pytest.raises(LilymixError, match="auto, model"):
        TourSettings(actions="tracks")


@pytest.mark.slow
def test_real_held_frame_footage_is_followed_up_to_its_dissolve(model, shared_data):
    uncut, edited = (
        follow(model, real(shared_data / "tours" / f"{name}.mp4"), every=5)
        for name in ("office_bedroom", "landing_hall_bathroom")
    )
    assert not uncut.stretch_ids.any() and "model" in uncut.sources
    assert edited.stretch_ids[3] < edited.stretch_ids[5] == edited.stretch_ids[15]


@pytest.mark.slow
@pytest.mark.parametrize(("actions", "target"), [("auto", 0.95), ("model", 0.9)])
def test_actions_on_a_real_walk_with_true_poses(model, shared_data, actions, target):
    truth = read_headings(shared_data / "posed" / "poses.txt")
    track = follow(model, real(shared_data / "posed" / "walk.mp4"), actions=actions)
    right = [
        "unknown" not in track.sources[i + 1 : j + 1]
        and angle_to_action(track.headings[j] - track.headings[i]) == angle_to_action(truth[j] - truth[i])
        for i, j in itertools.combinations(range(len(truth)), 2)
        if 3 <= j - i <= 10 and not 8 <= abs(truth[j] - truth[i]) <= 22
    ]
    assert len(right) > 1000
    assert np.mean(right) >= target
    assert not track.stretch_ids.any()
