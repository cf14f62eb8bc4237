from itertools import combinations, pairwise

import av
import cv2
import numpy as np
import pytest

from lilymix.demo.houses import make_house
from lilymix.demo.rendering import EYE_HEIGHT, Camera, Renderer
from lilymix.demo.walks import plan_walk, write_tour


@pytest.fixture(scope="module")
def houses():
    return [make_house(seed) for seed in range(5)]


@pytest.fixture(scope="module")
def renderer(houses):
    return Renderer(houses[0])


def test_houses_differ_and_every_room_can_be_reached(houses):
    assert len({tuple(visit.room for visit in plan_walk(house).visits) for house in houses}) >= 4
    for house in houses:
        assert {"living room", "kitchen", "bedroom", "bathroom"} <= {room.kind for room in house.rooms}
        assert sorted(route[-1] for route in house.routes() if route[0] == 0) == list(range(len(house.rooms)))
        for a, b in combinations(house.rooms, 2):
            assert ((a.area.high < b.area.low) | (b.area.high < a.area.low)).any()
        for room in house.rooms:
            assert all(room.area.contains(item.bounds[:, :2], 1e-4).all() for item in room.items)


def test_a_seed_gives_the_same_pictures(houses, renderer):
    point = houses[0].rooms[0].standing_point()
    np.testing.assert_array_equal(Renderer(make_house(0)).render(point, 40, -10), renderer.render(point, 40, -10))


def test_a_walk_goes_through_doors_facing_the_way_it_says(houses):
    for house in houses:
        walk = plan_walk(house, seed=1)
        floor = [part.area.contains(walk.positions[:, :2]) for part in (*house.rooms, *house.doorways)]
        assert np.any(floor, axis=0).all()
        assert np.abs(np.diff(walk.headings)).max() < 13
        for before, visit in pairwise(walk.visits):
            frame = np.searchsorted(walk.times, visit.start)
            assert (walk.rooms[frame - 1], walk.rooms[frame]) == (before.room, visit.room)
            dx, dy, _ = walk.positions[frame] - walk.positions[frame - 1]
            assert np.cos(np.arctan2(dx, dy) - np.radians(visit.heading)) > 0.99
            assert walk.headings[frame] == pytest.approx(visit.heading, abs=3)


@pytest.mark.parametrize(("turn", "tilt"), [(10, 0), (-10, 0), (0, 8)])
def test_the_picture_moves_as_a_pinhole_camera_would(houses, renderer, turn, tilt):
    point = houses[0].rooms[0].standing_point()
    before, after = (cv2.cvtColor(renderer.render(point, *a), cv2.COLOR_RGB2GRAY) for a in ((20, 0), (20 + turn, tilt)))
    corners = cv2.goodFeaturesToTrack(before, 100, 0.02, 5)
    moved, found, _ = cv2.calcOpticalFlowPyrLK(before, after, corners, None)
    angles = np.degrees(np.arctan((np.stack([corners, moved])[:, found == 1] - (159.5, 119.5)) / Camera().focal_length))
    assert found.sum() > 40
    np.testing.assert_allclose(np.median(angles[1] - angles[0], axis=0), (-turn, tilt), atol=0.9)


def test_each_pixel_shows_the_nearest_thing_along_its_ray(houses, renderer):
    """The painted order and the doorway windows against brute-force ray casting."""
    walk, rng = plan_walk(houses[0]), np.random.default_rng(0)
    quads, normals = renderer._quads, renderer._normals
    inward = np.cross(np.roll(quads, -1, axis=1) - quads, normals[:, None])
    agreed = []
    for position in walk.positions[::12]:
        pose = (position, rng.uniform(0, 360), rng.uniform(-30, 10))
        shown, (eye, projection) = renderer.item_map(*pose), renderer._pose(*pose)
        for column, row in rng.integers((320, 240), size=(20, 2)):
            ray = np.linalg.solve(projection, (column, row, 1))
            distance = ((quads[:, 0] - eye) * normals).sum(axis=1) / (normals @ ray)
            inside = (((eye + distance[:, None] * ray)[:, None] - quads) * inward).sum(axis=-1).min(axis=1) >= 0
            hits = np.where(inside & (distance > 0) & (normals @ ray < 0), distance, np.inf)
            assert np.isfinite(hits.min())
            agreed.append(
                renderer._owners[hits.argmin()] in shown[max(row - 1, 0) : row + 2, max(column - 1, 0) : column + 2]
            )
    assert np.mean(agreed) > 0.99


def test_a_camera_outside_the_house_is_an_error(renderer):
    with pytest.raises(ValueError, match="outside every room"):
        renderer.render(np.array([-5, -5, EYE_HEIGHT]), 0)


def test_the_video_shows_the_walk(houses, tmp_path):
    camera = Camera(96, 72)
    walk = write_tour(houses[0], tmp_path / "tour.mp4", fps=1, camera=camera)
    with av.open(str(tmp_path / "tour.mp4")) as container:
        frames = list(container.decode(video=0))
    np.testing.assert_allclose([frame.time for frame in frames], walk.times)
    drawn = Renderer(houses[0], camera).render(walk.positions[20], walk.headings[20], walk.elevations[20])
    errors = [np.abs(frame.to_ndarray(format="rgb24") - drawn.astype(int)).mean() for frame in frames]
    assert np.argmin(errors) == 20
    assert errors[20] < 5
