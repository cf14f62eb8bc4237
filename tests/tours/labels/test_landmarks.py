import numpy as np

from lilymix.tours.tour import Tour
from tests.support.frames import frames_table, seen


def landmarks(*detections, room="bedroom", **columns):
    """Of a walk straight through one room, whose first frames have these detections."""
    frames = frames_table([room] * 6, detections=[*detections, *[[]] * 6], **columns)
    return Tour.from_table(frames).visits[0].landmarks


def test_an_object_needs_two_sure_sightings():
    assert [mark.name for mark in landmarks([seen("tv")], [seen("tv"), seen("bed")])] == ["television"]
    assert landmarks([seen("bed"), seen("bed")]) == ()
    assert landmarks(*[[seen("bed", score=0.85)]] * 6) == ()


def test_a_held_frame_is_one_sighting():
    assert landmarks(*[[seen("bed")]] * 6, features=[np.ones(16, np.float16)] * 6) == ()


def test_an_object_of_another_room_is_left_unsaid():
    assert landmarks(*[[seen("toilet")]] * 6, room="hallway") == ()


def test_the_most_prominent_comes_first():
    found = landmarks(*[[seen("vase", size=0.01), seen("bed", size=0.3)]] * 6)
    assert [mark.name for mark in found] == ["bed", "vase"]
