"""The columns of a youtube-vln dataset's two configs."""

import pyarrow as pa
from datasets import Features, List, Value

KIND = "youtube-vln"

FORWARD, LEFT, RIGHT = 0, 1, 2
ACTION_NAMES = ("forward", "left", "right")

ROOM_NODE, TRANSITION_NODE = "room", "transition"

TRACKING, MODEL, UNKNOWN = "tracking", "model", "unknown"

MOVING, STANDING = "moving", "standing"

UNNAMED = "room"  # the name of a room whose kind cannot be told

TEMPLATE, DESCRIBER = "template", "describer"

HASHES, CROP_HASHES = "picture_hashes", "crop_hashes"
# Columns that older datasets lack. List each new one here.
ADDED_COLUMNS = (
    HASHES, CROP_HASHES, "bearing", "motion", "climb", "walked", "detections", "instruction_source", "start", "end",
)  # fmt: skip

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
        # The direction of travel since the previous row, in degrees; null unless the camera is known to have moved.
        "bearing": Value("float32"),  # from where it looks, right positive: 0 is forward and 180 backward
        "climb": Value("float32"),  # above the horizontal
        "motion": Value("string"),  # MOVING, STANDING or UNKNOWN
        "walked": Value("float32"),  # seconds since the previous row, in which creeping counts for less
        "detections": List(
            {
                "name": Value("string"),
                "score": Value("float32"),
                "direction": Value("float32"),  # of the box's centre, on the scale of `bearing`
                "size": Value("float32"),  # the box's share of the frame
            }
        ),
        "features": List(Value("float16")),
        "room_probs": List(Value("float16")),
        "object_probs": List(Value("float16")),
        "visit_id": Value("int32"),  # null on a dropped frame
        "stretch_id": Value("int32"),
        HASHES: List(Value("uint64")),  # perceptual hashes of the tracked frames from this row to the next
        CROP_HASHES: List(Value("uint64")),  # those of some crops of the row's own frame
    }
)

PAIRS_FEATURES = Features(
    {
        "video_id": Value("string"),
        "stretch_id": Value("int32"),
        "instruction": Value("string"),
        "instruction_source": Value("string"),  # TEMPLATE or DESCRIBER
        # The seconds of the first and the last frame that the instruction describes.
        "start": Value("float64"),
        "end": Value("float64"),
        # One entry per room node.
        "rooms": List(Value("string")),
        "objects": List(Value("string")),  # the room's surest landmark, or null
        # One entry per step from a room to the next; null where the turn is unknown.
        "actions": List(Value("int8")),
        "action_sources": List(Value("string")),
        "turn_angles": List(Value("float32")),  # degrees, right positive
        # One entry per node, transition nodes included.
        "node_kinds": List(Value("string")),
        "node_timestamps": List(List(Value("float64"))),  # of the frames merged into the node
        "key_timestamps": List(Value("float64")),
        "key_headings": List(Value("float32")),  # where the key frame looks, on the scale of `heading`
        "node_headings": List(Value("float32")),  # the direction of travel at the node, on that scale
        "node_turn_known": List(Value("bool")),  # false if the turn from the previous node is unknown
        "node_features": List(List(Value("float16"))),  # of the key frame
    }
)


def cast_to_features(rows: pa.Table, features: Features = FRAMES_FEATURES) -> pa.Table:
    """The rows with exactly these columns and types. A column that they lack reads as null."""
    columns = [rows[name] if name in rows.column_names else pa.nulls(len(rows)) for name in features]
    return pa.table(columns, names=list(features)).cast(features.arrow_schema)
