"""How well a default build drops and names frames, on the real photos and clips of the test data.

python -m benchmarks.tours_filters
"""

import argparse
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from benchmarks.folders import DATA
from lilymix.tours.labels.room_naming import room_log_probs
from lilymix.tours.labels.vocabulary import ROOMS
from lilymix.tours.pipeline.labelling import FrameLabeller
from lilymix.tours.pipeline.resolved_settings import ResolvedSettings
from lilymix.tours.pipeline.scanning import prepare
from lilymix.tours.settings import TourSettings
from lilymix.tours.video.frames import read_frames
from lilymix.tours.video.sources import find_sources

# The seconds of people_come_and_go.mp4 in which any part of a person shows, model-labelled from a contact sheet.
PERSON_SECONDS = [*range(6, 20), *range(23, 45), *range(51, 70)]
WHOLE_PERSON_SECONDS = [10, 15, 26, 35, 42, 54, 57, 63, 66]


def frames_of(path: Path) -> list[np.ndarray]:
    return [frame.rgb() for source in find_sources(path) for frame in read_frames(source, rate=1)]


def drop_reasons(labeller: FrameLabeller, images: list[np.ndarray]) -> np.ndarray:
    images, reasons = prepare(images)
    labeller.filter(images, labeller.encoder.embed(images), reasons)
    return reasons


def cut_out(frame: np.ndarray, empty: np.ndarray) -> Image.Image:
    """The person in a fixed camera's frame, with a transparent background."""
    changed = (cv2.absdiff(frame, empty).max(axis=2) > 45).astype(np.uint8)
    changed = cv2.morphologyEx(changed, cv2.MORPH_OPEN, np.ones((3, 3)))
    _, regions, statistics, _ = cv2.connectedComponentsWithStats(
        cv2.morphologyEx(changed, cv2.MORPH_CLOSE, np.ones((9, 9)))
    )
    person = Image.fromarray(np.dstack([frame, np.uint8(255) * (regions == 1 + statistics[1:, -1].argmax())]))
    return person.crop(person.getbbox())


def paste(room: np.ndarray, person: Image.Image, share: float, rng: np.random.Generator) -> np.ndarray:
    """The room with the person standing anywhere across it, `share` of its height tall."""
    image = Image.fromarray(room)
    height = round(image.height * share)
    person = person.resize((person.width * height // person.height, height))
    image.paste(person, (int(rng.integers(image.width - person.width)), round(0.8 * (image.height - height))), person)
    return np.array(image)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DATA)
    parser.add_argument("--pasted", type=int, default=30, help="Rooms to paste a person into, for each size.")
    arguments = parser.parse_args()
    data = arguments.data
    labeller = FrameLabeller(ResolvedSettings.from_settings(TourSettings()))

    def row(what: str, hits: np.ndarray) -> None:
        print(f"| {what} | {hits.sum()} of {len(hits)} | {100 * hits.mean():.1f}% |", flush=True)

    def reasons(images: list[np.ndarray]) -> np.ndarray:
        return drop_reasons(labeller, images)

    print("| Frames | Count | Share |\n|---|---:|---:|")
    row("House fronts dropped as `outdoor`", reasons(frames_of(data / "photos/frontal")) == "outdoor")
    photos = [
        (room, image) for room in ("bathroom", "bedroom", "kitchen") for image in frames_of(data / "photos" / room)
    ]
    row("Room photos dropped", reasons([image for _, image in photos]).astype(bool))
    scores = room_log_probs(labeller.encoder, labeller.encoder.embed([image for _, image in photos]), ROOMS.labels)
    row(
        "Room photos named correctly by the encoder", np.array(ROOMS.labels)[scores.argmax(1)] == [r for r, _ in photos]
    )

    clip = frames_of(data / "not_tours/people_come_and_go.mp4")
    found = reasons(clip) == "person"
    row("Frames with a person dropped as `person`", found[PERSON_SECONDS])
    row("Empty frames of that clip dropped as `person`", np.delete(found, PERSON_SECONDS))
    people = [cut_out(clip[second], clip[0]) for second in WHOLE_PERSON_SECONDS]
    rng = np.random.default_rng(1)
    for share in (0.5, 0.3, 0.15):
        rooms = [photos[index][1] for index in rng.permutation(len(photos))[: arguments.pasted]]
        images = [paste(room, people[index % len(people)], share, rng) for index, room in enumerate(rooms)]
        row(f"Rooms with a pasted person, {share:.0%} of their height, dropped", reasons(images) == "person")
    for name in ("car_park", "villa_stills"):
        row(f"Frames of {name}.mp4 dropped", reasons(frames_of(data / f"not_tours/{name}.mp4")).astype(bool))


if __name__ == "__main__":
    main()
