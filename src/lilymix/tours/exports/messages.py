"""Examples in the chat form that transformers' processors and trl's trainers take."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from datasets import Features, Image, List, Value

from lilymix.tours.exports.episodes import VideoEpisodes
from lilymix.tours.exports.frames import frame_name

MESSAGES_FEATURES = Features(
    {
        "messages": List(
            {"role": Value("string"), "content": List({"type": Value("string"), "text": Value("string")})}
        ),
        "images": List(Image()),  # earlier frames, and last the present one
        "action": Value("string"),  # forward, left, right or stop
        "degrees": Value("int32"),
        "video_id": Value("string"),
        "timestamps": List(Value("float64")),
    }
)
_QUESTION = (
    "These are your views so far; the last is where you stand. Your instruction is: {}\n"
    "What is the next action: move forward, turn left or right by some degrees, or stop?"
)
_GROUP_ROWS = 50


def with_history(rows: list[int], count: int) -> list[int]:
    """The last row, after up to `count` earlier ones spread evenly from the first."""
    places = np.linspace(0, len(rows) - 1, min(count, len(rows) - 1), endpoint=False)
    return [*(rows[int(place)] for place in places), rows[-1]]


def message_tables(video: VideoEpisodes, frames: Path, history: int, fps: float) -> Iterator[pa.Table]:
    examples: list[dict[str, Any]] = []
    for episode in video.episodes:
        for seen, action in episode.examples():
            if len(examples) == _GROUP_ROWS:
                yield pa.Table.from_pylist(examples, MESSAGES_FEATURES.arrow_schema)
                examples = []
            rows = with_history(list(dict.fromkeys(seen)), history)
            question = [*[{"type": "image"}] * len(rows), _text(_QUESTION.format(episode.instruction))]
            examples.append(
                {
                    "messages": [
                        {"role": "user", "content": question},
                        {"role": "assistant", "content": [_text(action.sentence)]},
                    ],
                    "images": [{"bytes": (frames / frame_name(row)).read_bytes()} for row in rows],
                    "action": action.name,
                    "degrees": action.degrees,
                    "video_id": video.video_id,
                    "timestamps": [row / fps for row in rows],
                }
            )
    yield pa.Table.from_pylist(examples, MESSAGES_FEATURES.arrow_schema)


def _text(text: str) -> dict[str, str]:
    return {"type": "text", "text": text}
