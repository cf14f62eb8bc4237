import math

import numpy as np
import pytest
from PIL import Image
from scipy.spatial.transform import Rotation

from lilymix.errors import LilymixError
from lilymix.models.lily.observation_lily import nearest_view
from lilymix.tours.encoder import ImageEncoder
from lilymix.vln.features import extraction
from lilymix.vln.features.extraction import ExtractionSettings, crop_object, extract_features
from lilymix.vln.features.store import open_features
from lilymix.vln.matterport.objects import VisibleObject
from lilymix.vln.matterport.panoramas import find_panoramas
from lilymix.vln.matterport.skybox import FACE_AXES, render_view
from lilymix.vln.matterport.views import box_direction, view_rays
from tests.support.navigation import write_graph, write_json
from tests.support.tours import save_tiny_encoder

UPRIGHT = np.array([[1.0, 0, 0], [0, 0, 1], [0, -1, 0]])


def compass_faces(size=64):
    """A skybox for UPRIGHT whose colour is the world direction. Its image 1 looks south, opposite the pose's z."""
    x, y = np.meshgrid(*[(np.arange(size) + 0.5) * 2 / size - 1] * 2)
    east, north, up = np.eye(3)
    sides = [(-north, -east, -up), (-east, north, -up), (north, east, -up), (east, -north, -up)]
    faces = []
    for forward, right, down in [(up, -east, -north), *sides, (-up, -east, north)]:
        rays = forward + x[..., None] * right + y[..., None] * down
        faces.append(np.round(127.5 + 127.5 * rays / np.linalg.norm(rays, axis=2, keepdims=True)).astype(np.uint8))
    return faces


@pytest.mark.parametrize(("view", "yaw"), [(12, 0), (15, 0), (1, 0), (34, 0), (29, 70)])
def test_each_pixel_of_a_view_shows_its_own_direction(view, yaw):
    turn = Rotation.from_euler("z", yaw, degrees=True).as_matrix()
    image = render_view(compass_faces(), turn @ UPRIGHT, view)
    for x, y in [(320, 240), (5, 5), (630, 20), (600, 470)]:
        heading, elevation = box_direction(view, (x, y, 1, 1))
        ray = [math.sin(heading) * math.cos(elevation), math.cos(heading) * math.cos(elevation), math.sin(elevation)]
        assert turn @ (image[y, x] / 127.5 - 1) == pytest.approx(ray, abs=0.025)


def test_view_geometry():
    assert np.degrees(box_direction(15, (0, 0, 640, 480))) == pytest.approx([90, 0])
    assert np.degrees(box_direction(12, (320, 0, 0, 0))) == pytest.approx([0, 30])
    assert np.degrees(box_direction(15, (640, 240, 0, 0)))[0] == pytest.approx(90 + 37.59, abs=0.01)
    assert [nearest_view(*np.radians(angles)) for angles in [(350, 0), (100, -20), (40, 80)]] == [12, 3, 25]


def test_a_crop_comes_from_the_view_with_the_largest_box():
    views = [np.full((240, 320, 3), view, np.uint8) for view in range(36)]
    crop = crop_object(views, VisibleObject("lamp", (3, 4), ((0, 0, 10, 10), (600, 100, 100, 60))))
    assert (crop.shape, crop.max()) == ((30, 20, 3), 4)


def write_views(folder, seed):
    folder.mkdir(parents=True, exist_ok=True)
    images = np.random.default_rng(seed).integers(0, 255, (36, 24, 32, 3), dtype=np.uint8)
    for view, image in enumerate(images):
        Image.fromarray(image).save(folder / f"{view}.png")
    return list(images)


def test_six_faces_and_a_strip_give_the_same_views(tmp_path):
    faces = compass_faces(16)
    for number, face in enumerate(faces):
        Image.fromarray(face).save(tmp_path / f"a_skybox{number}_sami.png")
    Image.fromarray(np.hstack(faces)).save(tmp_path / "b_skybox_small.png")
    Image.fromarray(faces[0]).save(tmp_path / "incomplete_skybox0_sami.png")
    found = find_panoramas(tmp_path)
    assert set(found) == {"a", "b"}
    assert np.array_equal(found["a"].views(UPRIGHT), found["b"].views(UPRIGHT))


def test_extraction_end_to_end(cli, tmp_path, monkeypatch):
    encoder, images = save_tiny_encoder(tmp_path / "clip"), {}
    for seed, scan in enumerate(["one", "two"]):
        write_graph(tmp_path / "graphs", scan, {"a": (0, 0, 0)}, [])
        images[scan] = write_views(tmp_path / "scans" / scan / "a", seed)
    lamp = {"name": "lamp", "visible_pos": [15], "bbox2d": [[160, 120, 320, 240]]}
    boxes = write_json(tmp_path / "boxes.json", {"one_a": {"5": lamp, "6": {"visible_pos": []}}, "two_a": {}})
    paths = {"connectivity": tmp_path / "graphs", "output_dir": tmp_path / "out", "bboxes": boxes, "encoder": encoder}
    result = cli("vln", "features", tmp_path / "scans", *(word for k, v in paths.items() for word in (f"--{k}", v)))
    assert result.code == 0, result.err

    model, views = ImageEncoder(str(encoder)), open_features(tmp_path / "out" / "views.hdf5")
    assert (views.encoder, views.feature_size) == ("clip", 24)
    assert views.at("two", "a").features == pytest.approx(model.embed(images["two"]), abs=0.03)
    assert np.exp(views.at("two", "a").class_logits.astype(float)).sum(1) == pytest.approx(2, abs=0.01)
    objects = open_features(tmp_path / "out" / "objects.hdf5").at("one", "a")
    assert (objects.object_ids, objects.headings) == (("5",), pytest.approx([math.pi / 2]))
    assert objects.features == pytest.approx(model.embed([images["one"][15][6:18, 8:24]]), abs=0.03)

    done, extract = [], extraction._extract
    monkeypatch.setattr(extraction, "_extract", lambda b, *rest: done.append(b.graph.scan) or extract(b, *rest))
    settings = ExtractionSettings(**{key: str(value) for key, value in paths.items()})
    before = (tmp_path / "out" / "views.hdf5").read_bytes()
    (tmp_path / "scans" / "two" / "a" / "7.png").write_text("not an image")
    with pytest.raises(LilymixError, match=r"7\.png cannot be read"):
        extract_features(tmp_path / "scans", settings)
    assert (tmp_path / "out" / "views.hdf5").read_bytes() == before
    changed = write_views(tmp_path / "scans" / "two" / "a", 9)
    extract_features(tmp_path / "scans", settings)
    assert set(done) == {"two"}
    again = open_features(tmp_path / "out" / "views.hdf5").at("two", "a")
    assert again.features == pytest.approx(model.embed(changed), abs=0.03)


def test_a_missing_panorama_is_named_and_nothing_is_written(tmp_path):
    write_graph(tmp_path / "graphs", "one")
    write_views(tmp_path / "scans" / "one" / "hub", 0)
    with pytest.raises(LilymixError, match="no whole panorama of viewpoint n1"):
        extract_features(tmp_path / "scans", ExtractionSettings(str(tmp_path / "graphs"), str(tmp_path / "out")))
    assert not (tmp_path / "out").exists()


def test_every_unreadable_image_and_every_building_without_a_graph_is_named(tmp_path, caplog):
    for scan in ("one", "two", "three"):
        write_views(tmp_path / "scans" / scan / "a", 0)
    for scan in ("one", "two"):
        write_graph(tmp_path / "graphs", scan, {"a": (0, 0, 0)}, [])
    broken = [tmp_path / "scans" / name for name in ("one/a/3.png", "one/a/30.png", "two/a/0.png")]
    for file in broken:
        file.write_text("not an image")
    encoder = str(save_tiny_encoder(tmp_path / "clip"))
    with pytest.raises(LilymixError) as refusal:
        extract_features(
            tmp_path / "scans", ExtractionSettings(str(tmp_path / "graphs"), str(tmp_path / "out"), None, encoder)
        )
    assert all(f"{file} cannot be read" in str(refusal.value) for file in broken) and ": three." in caplog.text


@pytest.mark.parametrize("degrees", [(0, 0), (90, 45), (181, 37), (54.7, 45)])
def test_every_pixel_of_a_view_comes_from_the_face_that_its_ray_meets(degrees):
    rotation = Rotation.from_euler("xz", degrees, degrees=True).as_matrix()
    faces = [np.full((8, 8, 3), number + 1, np.uint8) for number in range(6)]
    x, y = np.meshgrid(np.arange(640) + 0.5, np.arange(480) + 0.5)
    for view in range(0, 36, 5):
        alignments = -view_rays(view, x, y) @ rotation @ FACE_AXES[:, 0].T
        shown = render_view(faces, rotation, view)[..., :1].astype(int) - 1
        assert shown.min() >= 0
        np.testing.assert_allclose(np.take_along_axis(alignments, shown, 2)[..., 0], alignments.max(2), rtol=1e-5)
