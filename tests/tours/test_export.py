import json
import re
import shutil

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from datasets import load_dataset
from PIL import Image

from lilymix import (
    LilymixError,
    TourExportSettings,
    TourSettings,
    adopt_dataset,
    build_tours,
    export_tours,
    push_folder,
)
from lilymix.tours import export
from lilymix.tours.exports import frames
from tests.support.artefacts import commands
from tests.support.folders import contents
from tests.support.hub import USER
from tests.support.processes import ROOT
from tests.support.tours import write_video

SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
NAVILA = TourExportSettings(format="navila", num_proc=1)


@pytest.fixture(scope="module")
def inputs(artefacts):
    return artefacts / "youtube-vln", artefacts / "sources/tours"


@pytest.fixture(scope="module")
def steps(inputs, tmp_path_factory):
    return export_tours(*inputs, tmp_path_factory.mktemp("export") / "steps", TourExportSettings(history=2))


def rows(folder):
    return load_dataset(str(folder), split="train")


def decoded(path):
    with av.open(path) as file:
        return [frame.to_ndarray(format="rgb24") for frame in file.decode(video=0)], file.streams.video[0].average_rate


def test_an_example_has_the_instruction_the_videos_frames_up_to_the_present_and_the_answer(inputs, steps):
    examples, instructions = rows(steps.path), list(load_dataset(str(inputs[0]), split="train")["instruction"])
    assert len(examples) == steps.actions["train"].total() and {"forward", "stop"} < set(examples["action"])
    video, rate = decoded(inputs[1] / "house_0.mp4")
    for example in examples.select(np.flatnonzero(np.array(examples["video_id"]) == "house_0")):
        (*pictures, question), (answer,) = (message["content"] for message in example["messages"])
        assert 1 <= len(pictures) == len(example["images"]) <= 3
        assert any(text in question["text"] for text in instructions) and example["action"] in answer["text"]
        assert example["timestamps"] == sorted(set(example["timestamps"]))
        for image, time in zip(example["images"], example["timestamps"], strict=True):
            assert np.abs(np.asarray(image, float) - video[round(time * rate)]).mean() < 4


def test_navilas_files_hold_the_same_steps_with_every_frame_so_far(inputs, steps, tmp_path, cli):
    said = cli("tours", "export", inputs[0], "--videos", inputs[1], "--format", "navila", "--output_dir", tmp_path)
    records = json.loads((tmp_path / "annotations.json").read_text())
    assert f"train: {len(records)} examples" in said.out
    assert [record["a"] for record in records] == [m[1]["content"][0]["text"] for m in rows(steps.path)["messages"]]
    assert len({record["video_id"] for record in records}) == len(records)
    for record in records:
        assert int(re.fullmatch(r"\d+-(\d+)", record["video_id"])[1]) == len(record["frames"]) - 1
    named = {name for record in records for name in record["frames"]}
    assert all(Image.open(tmp_path / "frames" / name).format == "JPEG" for name in named)


def test_neither_a_frame_with_a_person_nor_one_next_to_it_is_written(inputs, steps, tmp_path):
    example = next(row for row in rows(steps.path) if len(row["images"]) == 3 and row["action"] != "stop")
    video, time = example["video_id"], example["timestamps"][-1]
    shard = next(shutil.copytree(inputs[0], tmp_path / "edited").glob("data/frames/train-*"))
    table = pq.read_table(shard)
    person = {"drop_reason": "person", "room": None, "visit_id": None}
    edited = [
        row | person if (row["video_id"], row["timestamp"]) == (video, time) else row for row in table.to_pylist()
    ]
    pq.write_table(pa.Table.from_pylist(edited, table.schema), shard)
    adopt_dataset(tmp_path / "edited", tmp_path / "tours")
    export_tours(tmp_path / "tours", inputs[1], tmp_path / "navila", NAVILA)
    written = {file.name for file in (tmp_path / f"navila/frames/train_{video[-1]}").iterdir()}
    row = round(time * 0.5)
    assert written and not written & {f"frame_{near}.jpg" for near in (row - 1, row, row + 1)}


def test_missing_and_changed_videos_are_named_and_a_smaller_copy_will_do(inputs, steps, tmp_path):
    (video, rate), folder, out = decoded(inputs[1] / "house_0.mp4"), tmp_path / "videos", tmp_path / "out"
    write_video(
        folder / "house_0.mkv", [np.asarray(Image.fromarray(image).resize((160, 120))) for image in video], rate
    )
    with pytest.raises(LilymixError, match=r"house_1 is not among the videos.*--skip_missing"):
        export_tours(inputs[0], folder, out)
    shutil.copy(inputs[1] / "house_0.mp4", folder / "house_1.mp4")
    with pytest.raises(LilymixError, match=r"^\S*house_1.mp4 is not the video that the dataset was built from"):
        export_tours(inputs[0], folder, out)
    assert not (out / "README.md").exists()
    result = export_tours(inputs[0], folder, out, TourExportSettings(skip_missing=True))
    assert list(result.skipped) == ["house_1"] and "house_1" in (out / "README.md").read_text()
    assert list(rows(out)["video_id"]) == [name for name in rows(steps.path)["video_id"] if name == "house_0"]
    write_video(folder / "house_0.mkv", video[: len(video) // 2], rate)
    with pytest.raises(LilymixError, match=r"house_0.mkv is not the video .* it ends after"):
        export_tours(inputs[0], folder, out)


def test_an_interrupted_export_resumes_and_a_finished_one_is_reused(inputs, tmp_path, monkeypatch):
    decode, seen = frames._decode, []

    def fail_once(*args):
        seen.append(args[3].source.video_id)
        decode(*args)
        if len(seen) == 2:
            raise KeyboardInterrupt

    whole = contents(export_tours(*inputs, tmp_path / "a/out", NAVILA).path)
    monkeypatch.setattr(frames, "_decode", fail_once)
    with pytest.raises(KeyboardInterrupt):
        export_tours(*inputs, tmp_path / "b/out", NAVILA)
    assert contents(export_tours(*inputs, tmp_path / "b/out", NAVILA).path) == whole
    monkeypatch.setattr(export, "_write", None)
    assert export_tours(*inputs, tmp_path / "b/out", NAVILA).actions and seen == ["house_0", "house_1", "house_1"]


def test_it_replaces_neither_a_users_file_nor_the_dataset(inputs, tmp_path):
    (tmp_path / "annotations.json").write_text("mine")
    with pytest.raises(LilymixError, match="was not written by lilymix"):
        export_tours(*inputs, tmp_path, NAVILA)
    with pytest.raises(LilymixError, match="is also an input"):
        export_tours(*inputs, inputs[0])
    assert (tmp_path / "annotations.json").read_text() == "mine"


def test_a_dataset_without_directions_of_travel_is_refused(inputs, tmp_path):
    with pytest.raises(LilymixError, match="build it again"):
        export_tours(ROOT / "tests/fixtures/v1/youtube-vln", inputs[1], tmp_path / "out")


@pytest.mark.slow
def test_a_real_excerpt_at_one_picture_a_second_gives_examples(shared_data, tmp_path):
    video = shared_data / "walks/real_stairs.mp4"
    built = build_tours(video, tmp_path / "tours", TourSettings(detector="none", room_model="none"))
    assert export_tours(built.path, video, tmp_path / "steps").actions["train"]["forward"] >= 3


def test_it_can_be_pushed(steps, hub):
    push_folder(steps.path, f"{USER}/steps")
    assert load_dataset(f"{USER}/steps", split="train")[3] == rows(steps.path)[3]


@pytest.mark.slow
def test_a_mirrored_tour_has_left_and_right_swapped(artefacts, steps, tmp_path, cli):
    for path in (artefacts / "sources/tours").iterdir():
        video, rate = decoded(path)
        write_video(tmp_path / "videos" / path.name, [image[:, ::-1] for image in video], rate)
    _, _, _, *flags = commands(artefacts)["youtube-vln"]
    assert cli("tours", "build", tmp_path / "videos", *flags, "--output_dir", tmp_path / "tours").code == 0
    mirrored = export_tours(tmp_path / "tours", tmp_path / "videos", tmp_path / "steps")
    ours, theirs = (
        {(row["video_id"], row["timestamps"][-1]): row["action"] for row in rows(path) if row["action"] != "stop"}
        for path in (steps.path, mirrored.path)
    )
    pairs = [(ours[step], theirs[step]) for step in ours.keys() & theirs.keys()]
    swapped = [pair for pair in pairs if set(pair) == {"left", "right"}]
    assert len(swapped) >= 5 and not {("left", "left"), ("right", "right")} & set(pairs)
    assert len(swapped) + pairs.count(("forward", "forward")) >= 0.9 * len(pairs)


@pytest.mark.slow
def test_trls_trainer_takes_steps_on_it_without_our_code(steps, python, tmp_path):
    script = f"""
import sys
from datasets import load_dataset
from transformers import AutoProcessor
from trl import SFTConfig, SFTTrainer

args = SFTConfig(sys.argv[2], max_steps=2, per_device_train_batch_size=1, bf16=False, save_strategy="no")
processor = AutoProcessor.from_pretrained("{SMOLVLM}", do_image_splitting=False)
examples = load_dataset(sys.argv[1], split="train[:2]")
result = SFTTrainer("{SMOLVLM}", args, train_dataset=examples, processing_class=processor).train()
print(result.global_step, result.training_loss, "lilymix" in sys.modules)
"""
    taken, loss, imported = python("-c", script, steps.path, tmp_path).split()[-3:]
    assert (taken, imported) == ("2", "False") and 0 < float(loss) < 30


@pytest.mark.slow
def test_the_example_reports_its_accuracy_beside_the_commonest_action(steps, python, tmp_path):
    flags = ["--image_size", 64, "--max_steps", 1, "--per_device_train_batch_size", 2, "--eval_samples", 2]
    said = python(ROOT / "examples/run_vlm_navigation.py", "--dataset", steps.path, "--output_dir", tmp_path, *flags)
    assert re.search(r"accuracy: [\d.]+% of 2 steps\nAlways answering '\w+': [\d.]+%", said)
    assert (tmp_path / "model.safetensors").exists()
