from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import torch
import transformers
from PIL import Image, ImageDraw

from benchmarks.tours_filters import drop_reasons, frames_of
from lilymix.errors import LilymixError
from lilymix.tours.encoder import ImageEncoder, entropy_bits, locate_encoder
from lilymix.tours.labels.detector import RESOLUTION, Box, Detector, check_detector
from lilymix.tours.labels.filters import may_be_shown, pixel_drop_reason
from lilymix.tours.labels.room_naming import room_log_probs
from lilymix.tours.labels.scenes import outdoor_classes
from lilymix.tours.labels.vocabulary import ROOMS
from lilymix.tours.pipeline import labelling
from lilymix.tours.pipeline.labelling import FrameLabeller
from lilymix.tours.pipeline.resolved_settings import ResolvedSettings
from lilymix.tours.pipeline.scanning import prepare
from lilymix.tours.settings import DEFAULT_DETECTOR, TourSettings
from lilymix.tours.video.frames import downscale
from tests.support.motion import house
from tests.support.tours import models_loaded_once, save_tiny_encoder  # noqa: F401


@pytest.fixture(scope="module")
def room():
    renderer, walk = house(0)
    return renderer.render(walk.positions[0], walk.headings[0], -10)


@pytest.fixture(scope="module")
def labeller(models_loaded_once):  # noqa: F811
    return FrameLabeller(ResolvedSettings.from_settings(TourSettings()))


def with_text(image, colour):
    image = Image.fromarray(image)
    ImageDraw.Draw(image).text((160, 200), "Thanks for watching", fill=colour, font_size=24, anchor="mm")
    return np.array(image)


def test_black_title_and_blurred_frames_are_dropped(room):
    assert pixel_drop_reason(room // 12) == "black"
    assert pixel_drop_reason(with_text(np.zeros_like(room), "white")) == "title"
    assert pixel_drop_reason(with_text(np.full_like(room, (200, 220, 250)), "navy")) == "title"
    assert pixel_drop_reason(cv2.GaussianBlur(room, (0, 0), 4)) == "blurred"
    assert pixel_drop_reason(cv2.blur(room, (31, 1))) == "blurred"


def test_dim_captioned_and_pillarboxed_rooms_are_kept(room):
    pillarboxed = np.pad(room[:, 90:225], ((0, 0), (146, 146), (0, 0)))
    assert [pixel_drop_reason(image) for image in (room, room // 3, with_text(room, "white"), pillarboxed)] == [
        None
    ] * 4


def test_a_frame_keeps_its_first_drop_reason_and_only_kept_frames_reach_the_detector(monkeypatch):
    reasons, seen = np.array(["black", None, None, None, None], dtype=object), []
    labeller = FrameLabeller(SimpleNamespace(settings=TourSettings()))
    labeller.encoder = None
    labeller.detector = SimpleNamespace(look=lambda images, _: seen.extend(images) or (np.array(images) == 3, [[], []]))
    monkeypatch.setattr(labelling, "graphic_probability", lambda *_: np.array([0.9, 0.9, 0, 0, 0]))
    monkeypatch.setattr(labelling, "outdoor_probability", lambda *_: np.array([0.9, 0.9, 0.4, 0.3, 0]))
    labeller.filter(range(5), None, reasons)
    assert (reasons.tolist(), seen) == (["black", "title", "outdoor", "person", None], [3, 4])


def test_entropy_is_in_bits():
    assert entropy_bits(np.array([[0.25] * 4, [1, 0, 0, 0]])) == pytest.approx([2, 0])


@pytest.mark.slow
def test_real_photos_and_people(labeller, shared_data):
    photos = [frames_of(shared_data / "photos" / kind)[0] for kind in ("frontal", "bathroom", "kitchen")]
    clip = frames_of(shared_data / "not_tours/people_come_and_go.mp4")
    assert drop_reasons(labeller, [*photos, clip[2], clip[12], clip[69]]).tolist() == [
        "outdoor",
        None,
        None,
        None,
        "person",
        "person",
    ]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["bathroom", "bedroom", "kitchen"])
def test_most_real_rooms_get_their_name(labeller, shared_data, kind):
    features = labeller.encoder.embed(frames_of(shared_data / "photos" / kind)[:5])
    names = [ROOMS.labels[index] for index in room_log_probs(labeller.encoder, features, ROOMS.labels).argmax(axis=1)]
    assert names.count(kind) >= 3


def test_bars_on_a_single_clip_do_not_reach_the_encoder(room, models_loaded_once):  # noqa: F811
    labeller = FrameLabeller(ResolvedSettings.from_settings(TourSettings(detector="none", room_model="none")))
    features = labeller.encoder.embed(prepare([room, np.pad(room, ((80, 80), (0, 0), (0, 0)))])[0])
    padded = labeller.encoder.embed([np.pad(room, ((80, 80), (0, 0), (0, 0)))])[0]
    assert np.linalg.norm(features[1] - features[0]) < 0.5 * np.linalg.norm(padded - features[0])


@pytest.mark.slow
def test_the_fast_path_gives_the_plain_paths_results(labeller, shared_data):
    images = frames_of(shared_data / "not_tours/people_come_and_go.mp4")[2:42:10]
    images += frames_of(shared_data / "tours/office_bedroom.mp4")[3::8]
    plain = ImageEncoder(dtype=torch.float32)
    expected = plain.probabilities(np.concatenate([plain.embed([image]) for image in images]), ROOMS.labels)
    assert labeller.encoder.probabilities(labeller.encoder.embed(images), ROOMS.labels) == pytest.approx(
        expected, abs=0.04
    )

    processor = transformers.AutoImageProcessor.from_pretrained(DEFAULT_DETECTOR)
    detector = transformers.AutoModelForObjectDetection.from_pretrained(DEFAULT_DETECTOR)
    with torch.inference_mode():
        size = {"shortest_edge": RESOLUTION, "longest_edge": RESOLUTION}
        inputs = (processor(downscale(image, RESOLUTION), size=size, return_tensors="pt") for image in images[:4])
        scores = np.array([detector(**one).logits.softmax(-1)[0, :, 1].max() for one in inputs])
    found = Detector(DEFAULT_DETECTOR, dtype=torch.float32).detect(images[:4])
    folded = np.array([max((box.score for box in boxes if box.name == "person"), default=0) for boxes in found])
    assert folded[scores > 0.5] == pytest.approx(scores[scores > 0.5], abs=1e-3)
    assert labeller.detector.look(images[:4], 0.8)[0].tolist() == [False, True, False, True]


def save_classifier(folder, labels, favourite=0):
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1], id2label=dict(enumerate(labels)))
    model = transformers.ResNetForImageClassification(config)
    with torch.no_grad():
        model.classifier[1].weight.zero_()
        model.classifier[1].bias.copy_(8 * (torch.arange(len(labels)) == favourite))
    model.save_pretrained(folder)
    transformers.ConvNextImageProcessor(size={"shortest_edge": 32}).save_pretrained(folder)
    return str(folder)


@pytest.mark.parametrize(("favourite", "reason"), [(0, None), (1, "outdoor")])
def test_a_places365_classifier_can_judge_outdoors(tmp_path, room, favourite, reason, models_loaded_once):  # noqa: F811
    labels = ["/k/kitchen", "/d/desert/sand", "/g/garage/indoor", "garage_outdoor", "Beach house"]
    resolved = ResolvedSettings.from_settings(
        TourSettings(detector="none", room_model="none", scene_model=save_classifier(tmp_path, labels, favourite))
    )
    assert resolved.outdoor_classes == (1, 3, 4)
    assert drop_reasons(FrameLabeller(resolved), [room]).tolist() == [reason]


def test_a_classifier_with_other_classes_needs_them_listed(tmp_path):
    model = save_classifier(tmp_path / "model", ["innen", "draussen"])
    with pytest.raises(LilymixError, match="--outdoor_labels"):
        outdoor_classes(model)
    (tmp_path / "outdoor.txt").write_text("drausen\n")
    with pytest.raises(LilymixError, match="Did you mean 'draussen'"):
        outdoor_classes(model, str(tmp_path / "outdoor.txt"))
    (tmp_path / "outdoor.txt").write_text("\ufeffdraussen \r\n")
    assert outdoor_classes(model, str(tmp_path / "outdoor.txt")) == [1]
    with pytest.raises(LilymixError, match="no class named 'person'"):
        check_detector(model)


@pytest.mark.parametrize(("favourite", "found"), [(0, False), (1, True)])
def test_another_kind_of_detector_works(tmp_path, room, favourite, found):
    config = transformers.YolosConfig(
        hidden_size=16, num_hidden_layers=1, num_attention_heads=2, intermediate_size=16, image_size=[64, 64],
        num_detection_tokens=2, id2label={0: "sofa", 1: "Person"},
    )  # fmt: skip
    model = transformers.YolosForObjectDetection(config)
    model.class_labels_classifier.layers[-1].bias.data[favourite] = 9
    model.save_pretrained(tmp_path)
    transformers.YolosImageProcessor().save_pretrained(tmp_path)
    people, landmarks = Detector(str(tmp_path)).look([room, room[:, :200]], 0.8)
    assert people.tolist() == [found] * 2
    assert {box.name for boxes in landmarks for box in boxes} == (set() if found else {"couch"})


def test_an_encoder_without_weights_is_an_error_and_never_random(tmp_path):
    with pytest.raises(LilymixError, match="ViT-B-16/openai"):
        locate_encoder("ViT-B-16")
    folder = save_tiny_encoder(tmp_path / "clip")
    (folder / "open_clip_model.safetensors").unlink()
    with pytest.raises(LilymixError, match="Cannot load the encoder clip"):
        ImageEncoder(str(folder))


def test_openai_weights_get_their_own_activation():
    assert locate_encoder("ViT-B-32/openai") == locate_encoder("ViT-B-32-quickgelu/openai")


@pytest.mark.parametrize(
    ("looks", "found"),
    [([0.995], True), ([0.5, 0.9], True), ([0.5, 0.5], False), ([0.9, 0.1, 0.9], True), ([0.9, 0.1, 0.1], False)],
)
def test_a_person_who_is_not_certain_must_be_found_again(looks, found):
    detector, scores = Detector.__new__(Detector), iter(looks)
    detector.detect = lambda images, *size: [[Box("person", next(scores), (0, 0, 1, 1))] for _ in images]
    assert detector.look([np.zeros((32, 32, 3), np.uint8)], 0.8)[0].tolist() == [found]


@pytest.mark.slow
def test_a_bed_is_no_person(labeller, shared_data):
    bedrooms = frames_of(shared_data / "walks/rxr_1101.mp4")[26:28] + frames_of(shared_data / "walks/r2r_115.mp4")[7:8]
    assert drop_reasons(labeller, bedrooms).tolist() == [None] * 3


@pytest.mark.parametrize(("fps", "hidden"), [(0.5, [3, 4, 5]), (1, [3, 4, 5]), (2, [2, 3, 4, 5, 6])])
def test_frames_next_to_a_person_may_not_be_shown(fps, hidden):
    reasons = np.array([None] * 4 + ["person"] + [None] * 3 + ["blurred", None], dtype=object)
    assert np.flatnonzero(~may_be_shown(reasons, np.arange(10) / fps)).tolist() == [*hidden, 8]
