import json
import logging
import re
import shutil
from dataclasses import replace
from itertools import groupby
from pathlib import Path

import av
import cv2
import datasets
import numpy as np
import pytest
import transformers
from PIL import Image

from lilymix import training
from lilymix.demo.houses import make_house
from lilymix.demo.walks import write_tour
from lilymix.errors import LilymixError
from lilymix.fingerprints import file_digest
from lilymix.hub.output import OutputFolder
from lilymix.hub.stored import open_dataset
from lilymix.hub.switch import files_in
from lilymix.tours.action_model.default import default_action_model
from lilymix.tours.build import build_tours
from lilymix.tours.builder import YouTubeVLNBuilder
from lilymix.tours.dataset import TourDataset
from lilymix.tours.pipeline import collection, scanning, stages
from lilymix.tours.pipeline.collection import is_test_video
from lilymix.tours.pipeline.pairs import PAIRS_VERSION
from lilymix.tours.settings import TourSettings
from lilymix.vln.domains import open_domains
from lilymix.vln.samples.dataset import PretrainingDataset
from tests.support import motion
from tests.support.processes import accelerate_launch
from tests.support.tours import (
    models_loaded_once,  # noqa: F401
    save_tiny_action_model,
    save_tiny_encoder,
    stored_rows,
    write_audio,
    write_av1,
    write_video,
)

pytestmark = pytest.mark.usefixtures("models_loaded_once")


@pytest.fixture(scope="module")
def walk():
    """Frames at 5 fps from the middle of a rendered house's first room to the end of its second."""
    renderer, truth = motion.house(0)
    steps = np.flatnonzero((truth.times >= truth.visits[0].end - 5) & (truth.times < truth.visits[1].start + 6))
    return [renderer.render(truth.positions[i], truth.headings[i], truth.elevations[i]) for i in steps]


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    actions = save_tiny_action_model(tmp_path_factory.mktemp("actions"))
    return TourSettings(detector="none", room_model="none", action_model=str(actions))


@pytest.fixture(scope="module")
def built(walk, settings, tmp_path_factory, models_loaded_once):  # noqa: F811
    """A folder with videos/ and their youtube-vln/. Tests that write take `project`."""
    folder = tmp_path_factory.mktemp("built")
    write_video(folder / "videos/walk.mp4", walk)
    write_video(folder / "videos/short.mp4", walk[:10])
    build_tours(folder / "videos", folder / "youtube-vln", settings)
    return folder


@pytest.fixture(scope="module")
def real_tours(shared_data, tmp_path_factory, models_loaded_once):  # noqa: F811
    """The folder of a default build of the real tours, with the real models."""
    return build_tours(shared_data / "tours", tmp_path_factory.mktemp("tours") / "youtube-vln").path


@pytest.fixture
def project(built, tmp_path, monkeypatch):
    shutil.copytree(built, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def labelled(monkeypatch):
    """The ids of the videos that get labelled."""
    ids, label_tour = [], collection.label_tour
    monkeypatch.setattr(collection, "label_tour", lambda s, *args: ids.append(s.video_id) or label_tour(s, *args))
    return ids


def flags(settings):
    return ["--detector", "none", "--room_model", "none", "--action_model", settings.action_model]


def rooms_of(rows):
    return [room for room, _ in groupby(row["room"] for row in rows if row["room"])]


@pytest.mark.slow
def test_real_tours_load_in_a_new_process_and_follow_the_footage(real_tours, python):
    script = (
        "import json, sys, datasets; rows = datasets.load_dataset('youtube-vln')['train'];"
        "assert 'lilymix' not in sys.modules;"
        "print(json.dumps([[r['rooms'], r['instruction']] for r in rows if r['video_id'] == 'office_bedroom']))"
    )
    rooms, instruction = max(json.loads(python("-c", script, cwd=real_tours.parent)), key=lambda row: len(row[0]))
    assert rooms.index("office") < rooms.index("bedroom")
    assert instruction.index("office") < instruction.index("bedroom")
    assert rooms_of(stored_rows(real_tours, "frames", "kitchen_only")) == ["kitchen"]
    frames = stored_rows(real_tours, "frames")
    assert len(frames) == 154 and sum(row["drop_reason"] is not None for row in frames) <= 3


@pytest.mark.slow
def test_lily_pretrained_on_real_tours_gives_the_same_outputs_in_a_new_process(real_tours, cli, python, monkeypatch):
    trained, save = [], training.save_model
    monkeypatch.setattr(training, "save_model", lambda *args: (trained.append(args), save(*args)))
    folder = real_tours.with_name("lily")
    assert cli("vln", "pretrain", "--dataset", real_tours, "--output_dir", folder, "--max_steps", 20).code == 0
    ((_, _, model, record, processor),) = trained
    assert record.results["held-out loss"] < record.results["first held-out loss"]

    script = (
        "import datasets, lilymix, transformers as t; rows = datasets.load_dataset('youtube-vln')['train'][:3];"
        "inputs = t.AutoProcessor.from_pretrained('lily')(pairs=rows);"
        "print(t.AutoModel.from_pretrained('lily')(**inputs).pooler_output.tolist())"
    )
    before = model.eval().lily(**processor(pairs=open_dataset(real_tours).load("pairs", "train")[:3])).pooler_output
    np.testing.assert_allclose(json.loads(python("-c", script, cwd=folder.parent)), before.detach(), atol=1e-6)


def test_the_dataset_records_what_made_it_and_no_local_path(built):
    dataset = open_dataset(built / "youtube-vln")
    assert (dataset.metadata["encoder"], dataset.metadata["feature_size"]) == ("ViT-B-32-quickgelu/openai", 512)
    assert set(dataset.metadata["revisions"]) == {"encoder", "action_model"}
    assert list(dataset.configs) == ["pairs", "frames"]
    for name in ("README.md", dataset.metadata_file, "report.html"):
        assert str(built.parent) not in (dataset.path / name).read_text()
    frames = stored_rows(dataset.path, "frames", "walk")
    assert [row["timestamp"] for row in frames] == list(range(11)) and "thumbnail" not in frames[0]


@pytest.mark.slow
def test_ordinary_files_give_the_rooms_and_turns_of_a_clean_copy(built, walk, settings, tmp_path):
    folder, uneven = tmp_path / "videos", [index for index in range(len(walk)) if index % 5 != 2]
    write_video(folder / "手机 [1].MOV", [np.rot90(image) for image in walk], rotation=-90)
    write_video(folder / "a/tour.mp4", [walk[index] for index in uneven], times=[index / 5 for index in uneven])
    write_video(folder / "b/tour.webm", walk, codec="libvpx-vp9")
    write_av1(folder / "av1.mkv", walk)
    write_video(folder / "hevc.mp4", walk, codec="libx265", pixel_format="yuv420p10le")
    write_video(folder / "bars.mp4", [np.pad(image, ((0, 0), (54, 54), (0, 0))) for image in walk])
    (folder / "frames").mkdir()
    for number, image in enumerate(walk, start=1):
        cv2.imwrite(str(folder / f"frames/{number}.jpg"), image[..., ::-1])
    result = build_tours(folder, tmp_path / "out", replace(settings, folder_fps=5))
    assert result.totals.videos == 7

    clean = stored_rows(built / "youtube-vln", "frames", "walk")
    assert len(rooms_of(clean)) > 1 and np.ptp([row["heading"] for row in clean]) > 30
    for video_id, rows in groupby(stored_rows(tmp_path / "out", "frames"), key=lambda row: row["video_id"]):
        rows = list(rows)
        assert rooms_of(rows) == rooms_of(clean), video_id
        assert [row["heading"] for row in rows] == pytest.approx([row["heading"] for row in clean], abs=6), video_id


def test_bad_files_are_listed_and_the_rest_are_built(project, tmp_path, built, settings, cli):
    whole = (built / "videos/walk.mp4").read_bytes()
    for name, content in {"empty.mp4": b"", "cut.mp4": whole[: len(whole) // 2]}.items():
        (tmp_path / "videos" / name).write_bytes(content)
    write_audio("videos/sound.mp4")
    result = cli("tours", "build", "videos", *flags(settings))
    assert result.code == 0 and "2 reused, 3 skipped" in result.out
    for cause in ("empty.mp4 is empty", "cut.mp4 is not a video, or is truncated", "sound.mp4 holds only audio"):
        assert cause in result.out
    assert stored_rows("youtube-vln", "pairs") == stored_rows(built / "youtube-vln", "pairs")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["gone.mp4"], "gone.mp4 does not exist"),
        (["notes.mp4"], "notes.mp4 is not a video"),
        (["notes.mp4", "--fps", "0"], "--fps is 0"),
        (["notes.mp4", "--rooms", "gone.txt"], "Cannot read gone.txt"),
    ],
)
def test_bad_input_gets_one_message_and_nothing_is_written(tmp_path, monkeypatch, cli, arguments, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes.mp4").write_text("not a video")
    result = cli("tours", "build", *arguments)
    assert result.code == 1 and cause in result.err
    assert [path.name for path in tmp_path.iterdir()] == ["notes.mp4"]


def test_without_a_path_frames_are_written_and_the_message_says_why(project, tmp_path, settings, cli):
    write_video(tmp_path / "dark.mp4", np.zeros((10, 48, 64, 3), np.uint8))
    for source, why in [("videos/short.mp4", "neither walks"), ("dark.mp4", "Every frame was dropped (2 black)")]:
        result = cli("tours", "build", source, *flags(settings))
        assert result.code == 0 and why in result.out
        assert open_dataset("youtube-vln").configs == {"frames": {"train": 2}}


def test_a_rerun_labels_only_new_and_changed_videos(project, tmp_path, walk, settings, labelled):
    before = open_dataset("youtube-vln").digest
    assert build_tours("videos", settings=settings).reused == 2
    assert open_dataset("youtube-vln").digest == before
    (tmp_path / "videos/walk.mp4").rename(tmp_path / "videos/renamed.mp4")
    write_video(tmp_path / "videos/short.mp4", walk[:15])
    write_video(tmp_path / "videos/new.mp4", walk[:5])
    totals = build_tours("videos", settings=replace(settings, seed=1)).totals
    assert sorted(labelled) == ["new", "short"] and totals.frames == 11 + 3 + 1
    assert len(datasets.load_dataset("youtube-vln", "frames", split="train")) == 15


def test_a_changed_vocabulary_relabels_and_old_state_goes(project, tmp_path, settings, labelled):
    (tmp_path / "rooms.txt").write_text("room in a house\nfootball stadium\n")
    build_tours("videos/short.mp4", settings=replace(settings, rooms="rooms.txt"))
    assert labelled == ["short"] and rooms_of(stored_rows("youtube-vln", "frames")) == ["room in a house"]
    assert len(list(tmp_path.glob(".youtube-vln.lilymix/videos/*"))) == 2  # the other video's is kept


@pytest.mark.parametrize(
    ("change", "unused", "said"),
    [
        ({"rooms": "paper"}, ["tracked_frames"], "rooms changed: redoing rooms. Reusing motion, features, filters."),
        ({"outdoor_threshold": 0.9}, ["HeadingTracker"], "outdoor_threshold changed: redoing filters, rooms."),
        ({"field_of_view": 60}, ["pixel_drop_reason"], "field_of_view changed: redoing motion, rooms."),
    ],
)
def test_a_rebuild_redoes_only_the_stages_that_it_must(project, settings, monkeypatch, caplog, change, unused, said):
    changed = replace(settings, **change)
    with monkeypatch.context() as patch, caplog.at_level(logging.INFO, "lilymix"):
        for name in unused:
            patch.delattr(scanning, name)
        build_tours("videos/short.mp4", settings=changed)
    assert said in caplog.text
    build_tours("videos/short.mp4", "fresh", changed)
    assert stored_rows("youtube-vln", "frames") == stored_rows("fresh", "frames")


def test_a_new_version_of_a_stage_redoes_that_stage(project, settings, monkeypatch, caplog):
    monkeypatch.setitem(stages.VERSIONS, stages.FILTERS, 0)
    with caplog.at_level(logging.INFO, "lilymix"):
        build_tours("videos/short.mp4", settings=settings)
    assert "the lilymix version changed: redoing filters, rooms. Reusing motion, features." in caplog.text


def test_a_new_version_of_the_pairs_rewrites_them_and_labels_nothing(project, settings, labelled, monkeypatch):
    build_tours("videos", settings=settings)
    monkeypatch.setattr("lilymix.tours.instructions.Instruction.text", "New words.")
    monkeypatch.setattr("lilymix.tours.build.PAIRS_VERSION", PAIRS_VERSION + 1)
    path = build_tours("videos", settings=settings).path
    assert {walk.instruction for walk in TourDataset(path).walks("train")} == {"New words."} and labelled == []


def test_a_describers_text_is_stored_and_trained_on_if_it_agrees_with_the_facts(project, settings, labelled):
    def describer(images, route):
        assert [type(image) for image in images] == [Image.Image] * len(route.places)
        return f"Stroll to\nthe <b>{route.places[-1].room}</b>."

    built = build_tours("videos", settings=settings, describer=describer)
    pairs = stored_rows("youtube-vln", "pairs")
    assert [row["instruction"] for row in pairs] == [f"Stroll to the <b>{row['rooms'][-1]}</b>." for row in pairs]
    assert built.totals.instruction_sources == {"describer": len(pairs)} and labelled == []
    assert "Stroll to the &lt;b&gt;" in built.report.read_text()
    samples = PretrainingDataset(open_domains("youtube-vln"), np.ones(1))
    assert {samples[index].instruction.text.startswith("Stroll") for index in range(20)} == {True, False}


def test_a_describers_false_text_gives_way_to_ours_and_is_counted(project, built, settings):
    result = build_tours("videos", settings=settings, describer=lambda images, route: "Swim across the pool.")
    assert stored_rows("youtube-vln", "pairs") == stored_rows(built / "youtube-vln", "pairs")
    assert result.totals.rejections == {"a room that is not on the path": result.totals.pairs}
    assert "a room that is not on the path" in result.report.read_text()
    with pytest.raises(LilymixError, match="must return the instruction as a str"):
        build_tours("videos", settings=settings, describer=lambda images, route: None)


def test_a_model_that_writes_no_text_is_refused_as_the_describer_before_any_work(built, tmp_path, settings):
    transformers.ResNetConfig().save_pretrained(tmp_path / "resnet")
    with pytest.raises(LilymixError, match="does not write text about pictures"):
        build_tours(built / "videos", tmp_path / "out", replace(settings, describer=str(tmp_path / "resnet")))
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_a_vision_language_model_is_asked_once_for_each_path(project, tmp_path, settings, cli, monkeypatch):
    arguments = ["tours", "build", "videos", *flags(settings), "--describer", "HuggingFaceTB/SmolVLM-256M-Instruct"]
    result = cli(*arguments)
    assert result.code == 0 and "failed the check" in result.out
    totals = open_dataset("youtube-vln").metadata["totals"]
    assert totals["instruction_sources"].get("describer", 0) + sum(totals["rejections"].values()) == totals["pairs"]
    texts = [text for file in tmp_path.glob(".*.lilymix/described/*") for text in json.loads(file.read_text())]
    assert len(texts) == totals["pairs"] and all(text and "were measured" not in text for text in texts)
    monkeypatch.delattr("lilymix.tours.pipeline.describing.ModelDescriber")
    assert cli(*arguments).code == 0


def test_a_walk_comes_with_the_frames_that_its_instruction_describes(built):
    walks = list(TourDataset(built / "youtube-vln").walks("train"))
    assert [walk.instruction for walk in walks] == [
        r["instruction"] for r in stored_rows(built / "youtube-vln", "pairs")
    ]
    for walk in walks:
        rows = walk.frames.to_pylist()
        assert rooms_of(rows) == walk.pair["rooms"]
        assert (rows[0]["timestamp"], rows[-1]["timestamp"]) == (walk.pair["start"], walk.pair["end"])
        assert set(walk.pair["key_timestamps"]) <= {row["timestamp"] for row in rows}
        assert {row["motion"] for row in rows if row["bearing"] is not None} == {"moving"}


def test_an_interrupted_build_resumes_to_the_same_dataset(built, tmp_path, settings, labelled, monkeypatch):
    sources = [built / "videos/walk.mp4", built / "videos/short.mp4"]
    label_tour = collection.label_tour

    def interrupt_the_second(*args):
        if labelled:
            raise KeyboardInterrupt
        return label_tour(*args)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(collection, "label_tour", interrupt_the_second)
        build_tours(sources, tmp_path, settings)
    build_tours(sources[::-1], tmp_path, settings)
    assert labelled == ["walk", "short"]
    assert open_dataset(tmp_path).digest == open_dataset(built / "youtube-vln").digest


def test_adding_videos_to_a_build_equals_building_them_afresh(built, walk, tmp_path):
    settings = TourSettings(detector="none", room_model="none")
    first = built / "videos/short.mp4"
    slides = write_video(tmp_path / "slides.mp4", walk[::5], fps=1)  # these steps need the action model
    build_tours(first, tmp_path / "grown", settings)
    assert build_tours([first, slides], tmp_path / "grown", settings).reused == 1
    build_tours([first, slides], tmp_path / "fresh", settings)
    build_tours(slides, tmp_path / "alone", settings)
    assert stored_rows(tmp_path / "grown", "frames") == stored_rows(tmp_path / "fresh", "frames")
    alone = stored_rows(tmp_path / "alone", "frames")
    assert alone == stored_rows(tmp_path / "fresh", "frames", "slides")
    assert "model" in {row["heading_source"] for row in alone}


def test_an_action_model_that_an_earlier_build_trained_gives_way_to_the_default(built, tmp_path):
    save_tiny_action_model(kept := tmp_path / ".out.lilymix/action_model")
    build_tours(built / "videos/short.mp4", tmp_path / "out", TourSettings(detector="none", room_model="none"))
    assert file_digest(kept / "model.safetensors") == file_digest(default_action_model() / "model.safetensors")


@pytest.mark.slow
def test_a_fisheye_video_gets_true_turns_and_is_named(shared_data, tmp_path, settings, caplog):
    truth = json.loads((shared_data / "field/fisheye/truth.json").read_text())["headings"][::5]
    result = build_tours(shared_data / "field/fisheye/fisheye_1.mp4", tmp_path / "out", settings)
    headings = [row["heading"] for row in stored_rows(result.path, "frames")]
    assert headings == pytest.approx(np.subtract(truth, truth[0])[: len(headings)], abs=10)
    assert "fisheye_1.mp4 was filmed through a fisheye lens" in caplog.text
    assert "° fisheye" in result.report.read_text("utf-8")


def test_a_panorama_is_skipped_by_name_and_its_flat_view_is_built(built, tmp_path, settings):
    views = np.hstack([image[:, 130:190] for image in motion.views(0, np.arange(0, 360, 15))])
    around = [cv2.resize(np.roll(views, -12 * step, axis=1), (512, 256)) for step in range(10)]
    panorama = write_video(tmp_path / "videos/sphere.mp4", around)
    shutil.copy(built / "videos/short.mp4", tmp_path / "videos")
    (skipped,) = build_tours(tmp_path / "videos", tmp_path / "out", settings).skipped
    assert "sphere.mp4 is a 360-degree panorama" in str(skipped)

    with av.open(panorama) as video:
        graph = av.filter.Graph()
        graph.threads = 1  # a forked data loader would hang on freeing a graph that has threads
        flatten = graph.add(*re.search("-vf (.*)`", skipped.cause)[1].split("=", 1))
        graph.link_nodes(graph.add_buffer(video.streams.video[0]), flatten, graph.add("buffersink")).configure()
        flat = [graph.push(frame) or graph.pull().to_ndarray(format="rgb24") for frame in video.decode(video=0)]
    write_video(panorama, flat)
    assert not build_tours(tmp_path / "videos", tmp_path / "out", settings).skipped


def test_a_fast_walk_is_tracked_through_the_frames_in_between(tmp_path, settings):
    write_video(tmp_path / "fast.mp4", motion.views(0, np.arange(41) * 12.0), fps=30)
    result = build_tours(tmp_path / "fast.mp4", tmp_path / "out", replace(settings, action_model=None))
    rows = stored_rows(result.path, "frames")
    assert [row["stretch_id"] for row in rows] == [0, 0]
    assert rows[1]["heading"] == pytest.approx(360, abs=10)


def test_a_second_build_into_the_folder_is_refused(project, settings):
    with OutputFolder("youtube-vln", "youtube-vln"), pytest.raises(LilymixError, match="Another lilymix command"):
        build_tours("videos", settings=settings)


def test_building_into_the_folder_of_the_videos_is_safe(built, tmp_path, settings):
    shutil.copy(built / "videos/short.mp4", tmp_path)
    assert [build_tours(tmp_path, tmp_path, settings).reused for _ in range(2)] == [0, 1]
    assert (tmp_path / "short.mp4").read_bytes() == (built / "videos/short.mp4").read_bytes()


@pytest.mark.slow
def test_the_split_follows_the_id_but_train_always_has_a_path(project, tmp_path, settings):
    held_out = [name for name in map(str, range(2000)) if is_test_video(name)]
    assert 70 < len(held_out) < 130
    (tmp_path / "videos/walk.mp4").rename(tmp_path / f"videos/{held_out[0]}.mp4")
    build_tours("videos", settings=settings)
    assert list(open_dataset("youtube-vln").configs["pairs"]) == ["train"]
    write_tour(make_house(1), tmp_path / "videos/walk.mp4")
    build_tours("videos", settings=settings)
    assert set(datasets.load_dataset("youtube-vln", split="test")["video_id"]) == {held_out[0]}


def test_a_copy_is_not_tested_on_and_a_truncated_video_is_not_labelled(project, walk, tmp_path, settings, labelled):
    held_out = next(name for number in range(2000) if is_test_video(name := f"walk ({number})"))
    shutil.copy(tmp_path / "videos/walk.mp4", tmp_path / f"videos/{held_out}.mp4")
    cut = write_video(tmp_path / "videos/cut.mkv", walk)
    cut.write_bytes(cut.read_bytes()[: cut.stat().st_size // 2])
    truncated, copy = build_tours("videos", settings=settings).skipped
    assert (copy.source.video_id, copy.cause) == (held_out, "is a copy of walk.")
    assert "truncated" in truncated.cause and labelled == []
    assert list(open_dataset("youtube-vln").configs["pairs"]) == ["train"]


@pytest.mark.parametrize(
    "form", ["smaller", *(pytest.param(form, marks=pytest.mark.slow) for form in ("trimmed", "frames"))]
)
def test_footage_that_is_trained_on_is_not_tested_on(project, walk, tmp_path, settings, form, caplog):
    copy = tmp_path / "videos" / next(name for number in range(2000) if is_test_video(name := f"copy {number}"))
    if form == "frames":
        copy.mkdir()
        for number, image in enumerate(walk[2::5]):
            Image.fromarray(image).save(copy / f"{number}.jpg")
    else:
        images = walk[7:-7] if form == "trimmed" else [image[::2, ::2] for image in walk]
        write_video(copy.with_suffix(".webm"), images, codec="libvpx-vp9")
    build_tours("videos", settings=settings)
    frames = datasets.load_dataset("youtube-vln", "frames")
    assert list(frames) == ["train"] and copy.name in set(frames["train"]["video_id"])
    assert f"{copy.name} is not put in the test split, as it shows the same footage as walk." in caplog.text


def test_a_held_slide_repeats_its_labels_and_heading(walk, tmp_path, settings):
    write_video(tmp_path / "slides.mp4", [walk[0], walk[3], walk[6]], times=[0, 3, 4])
    build_tours(tmp_path / "slides.mp4", tmp_path / "out", settings)
    rows = stored_rows(tmp_path / "out", "frames")
    assert [row["timestamp"] for row in rows] == [0, 1, 2, 3, 4]
    assert rows[2]["features"] == rows[0]["features"] != rows[3]["features"]
    assert (rows[2]["heading"], rows[2]["heading_source"]) == (0, "tracking")


def test_file_names_stay_text_in_the_report(project, tmp_path, settings):
    (tmp_path / "videos/walk.mp4").rename(tmp_path / 'videos/"><img src=x onerror=alert(1)>.mp4')
    (tmp_path / "videos/<script>alert(2).mp4").touch()
    page = build_tours("videos", settings=settings).illustrated_report.read_text()
    assert "<img src=x" not in page and "<script>alert" not in page
    assert "&lt;img src=x onerror=alert(1)&gt;" in page and "&lt;script&gt;alert(2).mp4" in page
    assert 'src="data:image/webp;base64,' in page and "://" not in page
    assert max(stored_rows("youtube-vln", "pairs"), key=lambda row: len(row["rooms"]))["instruction"] in page


def test_the_first_page_that_a_build_names_has_the_pictures(project, settings, cli):
    first = re.search(r"\S*report.html", cli("tours", "build", "videos", *flags(settings)).out)[0]
    assert "data:image/webp" in Path(first).read_text("utf-8")


def test_a_readers_marks_survive_a_reload_and_back_and_can_be_saved(built, page):
    page.goto((built / "youtube-vln/report.html").as_uri())
    page.get_by_text("a copy with pictures").click()
    path = page.locator("#sample .path").first
    assert path.locator("img").evaluate_all("images => Promise.all(images.map(image => image.decode()))")
    box = path.get_by_label("says something false")
    box.check()
    for leave in (page.reload, page.go_back, page.go_forward):
        leave()
        assert box.is_checked() and page.locator("#marked").inner_text().startswith("1 of")
    with page.expect_download() as download:
        page.get_by_text("Save the marks").click()
    mark = json.loads(Path(download.value.path()).read_text("utf-8"))[0]
    assert mark.pop("says_something_false") is True
    assert mark in [{name: row[name] for name in mark} for row in stored_rows(built / "youtube-vln", "pairs")]
    box.uncheck()
    page.reload()
    assert not box.is_checked()


def test_the_folder_holds_no_footage_and_no_folders_name_and_links_to_the_pictures(project, tmp_path, settings):
    videos = (tmp_path / "videos").rename(tmp_path / "alice")
    (videos / "broken.mp4").write_bytes(b"no video")
    built = build_tours(videos, settings=settings)
    for file in files_in(built.path).values():
        assert not any(word in file.read_bytes() for word in (b"WEBP", b"data:image", b"alice", bytes(tmp_path))), file
    (link,) = re.findall('<a href="(.*?)"', built.report.read_text())
    assert (built.path / link).resolve() == built.illustrated_report and "broken.mp4" in built.report.read_text()


def test_a_folder_of_version_0_1_loses_its_pictures_and_keeps_its_labels(project, tmp_path, settings, labelled):
    work, folder = tmp_path / ".youtube-vln.lilymix", tmp_path / "youtube-vln"
    (work / "videos").rename(folder / ".lilymix" / "videos")
    ledger = json.loads((folder / ".lilymix" / "written.json").read_text())
    ledger["files"]["report.html"] = [file_digest((work / "report.html").replace(folder / "report.html"))]
    (folder / ".lilymix" / "written.json").write_text(json.dumps(ledger))
    assert build_tours("videos", settings=settings).reused == 2 and labelled == []
    assert not any(word in f.read_bytes() for f in files_in(folder).values() for word in (b"WEBP", b"data:image"))


def test_any_open_clip_model_can_be_the_encoder(built, tmp_path, settings):
    encoder = str(save_tiny_encoder(tmp_path / "my-clip", feature_size=24))
    build_tours(built / "videos/short.mp4", tmp_path / "out", replace(settings, encoder=encoder))
    metadata = open_dataset(tmp_path / "out").metadata
    assert (metadata["encoder"], metadata["feature_size"]) == ("my-clip", 24)


def test_another_kind_of_model_is_refused_as_the_action_model(built, tmp_path, settings):
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1])
    transformers.ResNetModel(config).save_pretrained(tmp_path / "resnet")
    with pytest.raises(LilymixError, match="resnet"):
        build_tours(built / "videos", tmp_path / "out", replace(settings, action_model=str(tmp_path / "resnet")))
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_photos_of_any_sizes_and_rooms_are_a_tour(shared_data, tmp_path, settings):
    kinds = ["frontal", "kitchen", "kitchen", "bathroom", "bathroom"]
    for number, kind in enumerate(kinds):
        shutil.copy(sorted((shared_data / "photos" / kind).iterdir())[number], tmp_path / f"{number}.jpg")
    build_tours(tmp_path, tmp_path / "out", settings)
    assert [row["room"] or row["drop_reason"] for row in stored_rows(tmp_path / "out", "frames")] == [
        "outdoor",
        *kinds[1:],
    ]


def test_the_builder_works_alone_and_never_serves_stale_rows(built, walk, tmp_path, settings, labelled):
    def rows(config):
        builder = YouTubeVLNBuilder(tmp_path / "walk.mp4", settings, config_name=config, cache_dir=str(tmp_path / "c"))
        builder.download_and_prepare()
        return builder.as_dataset("train")

    shutil.copy(built / "videos/walk.mp4", tmp_path)
    assert list(rows("pairs")["instruction"]) == [r["instruction"] for r in stored_rows(built / "youtube-vln", "pairs")]
    assert len(rows("frames")) == 11 and labelled == ["walk"]
    write_video(tmp_path / "walk.mp4", walk[:5])
    assert len(rows("frames")) == 1


@pytest.mark.slow
def test_two_processes_build_the_same_dataset(built, tmp_path, settings):
    out = accelerate_launch("-m", "lilymix", "tours", "build", built / "videos", *flags(settings), cwd=tmp_path)
    assert out.count("Wrote youtube-vln") == 1
    assert open_dataset(tmp_path / "youtube-vln").digest == open_dataset(built / "youtube-vln").digest


@pytest.mark.slow
def test_the_dataset_script_builds_and_pushes_without_the_report(built, tmp_path, settings, python, request):
    encoder = save_tiny_encoder(tmp_path / "clip")
    hub = request.getfixturevalue("hub")
    arguments = [built / "videos", "--output_dir", tmp_path / "out", "--encoder", encoder, *flags(settings)]
    python("dataset_scripts/youtube_vln.py", *arguments, "--repo_id", "lab/tours")
    names = set(hub.files("lab/tours", "dataset"))
    assert "README.md" in names and not any("report" in name or ".lilymix" in name for name in names)
