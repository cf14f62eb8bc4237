"""The columns of a youtube-vln dataset's two configs."""

import pyarrow as pa
from datasets import Features, List, Value

KIND = "youtube-vln"

FORWARD, LEFT, RIGHT = 0, 1, 2
ACTION_NAMES = ("forward", "left", "right")

ROOM_NODE, TRANSITION_NODE = "room", "transition"

TRACKING, MODEL, UNKNOWN = "tracking", "model", "unknown"

HASHES = "picture_hashes"
# Frames columns that older datasets lack. List each new one here.
ADDED_COLUMNS = (HASHES,)

# A video's rows are contiguous and in time order.
FRAMES_FEATURES = Features(
    {
        "video_id": Value("string"),
        "timestamp": Value("float64"),  # seconds
        "drop_reason": Value("string"),  # null on a kept frame
        "room": Value("string"),
        "object": Value("string"),
        "entropy": Value("float32"),  # bits, over the rooms
        "heading": Value("float32"),  # degrees turned since the start, right positive, unwrapped
        "heading_source": Value("string"),  # of the step from the previous row: TRACKING, MODEL or UNKNOWN
        "features": List(Value("float16")),
        "room_probs": List(Value("float16")),
        "object_probs": List(Value("float16")),
        "visit_id": Value("int32"),  # null on a dropped frame
        "stretch_id": Value("int32"),
        HASHES: List(Value("uint64")),  # perceptual hashes of the tracked frames from this row to the next
    }
)

PAIRS_FEATURES = Features(
    {
        "video_id": Value("string"),
        "stretch_id": Value("int32"),
        "instruction": Value("string"),
        # One entry per room node.
        "rooms": List(Value("string")),
        "objects": List(Value("string")),
        # One entry per step from a room to the next; null where the turn is unknown.
        "actions": List(Value("int8")),
        "action_sources": List(Value("string")),
        "turn_angles": List(Value("float32")),  # degrees, right positive
        # One entry per node, transition nodes included.
        "node_kinds": List(Value("string")),
        "node_timestamps": List(List(Value("float64"))),  # of the frames merged into the node
        "key_timestamps": List(Value("float64")),
        "key_headings": List(Value("float32")),  # where the key frame looks, on the scale of `heading`
        "node_headings": List(Value("float32")),  # the direction of travel, on the same scale
        "node_turn_known": List(Value("bool")),  # false if the way from the previous node has an unmeasured step
        "node_features": List(List(Value("float16"))),  # of the key frame
    }
)


def cast_to_features(rows: pa.Table, features: Features = FRAMES_FEATURES) -> pa.Table:
    """The rows with exactly these columns and types. A column that they lack reads as null."""
    columns = [rows[name] if name in rows.column_names else pa.nulls(len(rows)) for name in features]
    return pa.table(columns, names=list(features)).cast(features.arrow_schema)
