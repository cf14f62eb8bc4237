"""The columns of a youtube-vln dataset's two configs."""

from datasets import Features, List, Value

KIND = "youtube-vln"

FORWARD, LEFT, RIGHT = 0, 1, 2
ACTION_NAMES = ("forward", "left", "right")

ROOM_NODE, TRANSITION_NODE = "room", "transition"

TRACKING, MODEL, UNKNOWN = "tracking", "model", "unknown"

HASHES = "picture_hashes"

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
        HASHES: List(Value("uint64")),  # of the tracked pictures from this row to the next; see footage.py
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
