"""The names under which labs store each thing. Readers, and the choice of keys, know no others."""

import fnmatch
import re
from collections.abc import Iterable


def spelling(key: str) -> str:
    """`Episode Index`, `episodeIndex` and `episode_index` are one name, and so are `obs/state` and `obs.state`."""
    return re.sub(r"[\s_-]", "", key).replace("/", ".").lower()


def key_parts(key: str) -> list[str]:
    """`observation.images.top` and `observation/images/top` are the same path."""
    return re.split(r"[./]", key)


def matching(pattern: str, keys: Iterable[str]) -> list[str]:
    """The keys that are `pattern`, in which `*` and `?` stand for any text and any character. Brackets are text."""
    wildcards = re.compile(fnmatch.translate(pattern.replace("[", "[[]")))
    return [key for key in keys if wildcards.match(key)]


def joint_name(name: str) -> str:
    """`wrist_roll.pos`, `wrist_roll_joint` and `WristRoll` are one joint."""
    return spelling(re.sub(r"([._ -](pos|position|joint|angle))+$", "", name, flags=re.IGNORECASE))


class Names:
    """The usual names of one thing, the likeliest first, in any `spelling`."""

    def __init__(self, *groups: "str | Names") -> None:
        words = (word for group in groups for word in (group.split() if isinstance(group, str) else group._ranks))
        self._ranks: dict[str, int] = {word: rank for rank, word in enumerate(dict.fromkeys(map(spelling, words)))}

    def __contains__(self, key: str) -> bool:
        return spelling(key) in self._ranks

    def among(self, keys: Iterable[str], part: int | None = None) -> list[str]:
        """Those of `keys` that have one of these names, whole or as that `part` of their path, the likeliest first."""
        ranks = {key: self._ranks.get(spelling(key if part is None else key_parts(key)[part])) for key in keys}
        return sorted((key for key, rank in ranks.items() if rank is not None), key=lambda key: ranks[key] or 0)

    def first(self, keys: Iterable[str], part: int | None = None) -> str | None:
        return next(iter(self.among(keys, part)), None)


def words(*patterns: str) -> re.Pattern[str]:
    """Matches any of the words between separators, or in camelCase."""
    hump = "(?<=[a-z])(?=[A-Z])"
    return re.compile(rf"((?<![a-zA-Z])|{hump})(?i:{'|'.join(patterns)})((?![a-zA-Z])|{hump})")


# Whole names.
ACTION = Names("action actions")
ACTION_GROUP = Names(ACTION, "action_dict")
ACTION_PART = Names("base_action")  # Mobile ALOHA keeps the wheels' command beside the arms'
OBSERVATION_GROUP = Names("observation observations obs")
STATE = Names("observation.state obs.state state states")
TASK = Names(
    "task language_instruction natural_language_instruction instruction prompt language lang",
    "current_task task_description task_name",
)
EPISODE = Names(
    "episode_index episode_id episode_idx episode ep_idx ep_id trajectory_id traj_id traj_idx trajectory demo_id demo"
)
EPISODE_ENDS = Names("meta.episode_ends episode_ends")
CLOCK = Names("t timestamp")
ORDER = Names("frame_index frame_id step_index step_idx step_id step timestep", CLOCK)
FIRST_FLAG = Names("is_first episode_start episode_starts")
LAST_FLAG = Names(
    "is_last done dones next.done terminated truncated terminal terminals timeouts terminations truncations"
)
SPLIT_COLUMN = Names("split data_split dataset_split split_name subset set partition")
SUCCESS = Names("success is_success successful is_successful episode_success is_episode_successful task_success")
END_MARK = Names(LAST_FLAG, SUCCESS, "is_terminal next.success next.truncated next.reward reward rewards")
SUCCESS_FOLDER = Names("success")
OUTCOME_FOLDER = Names(SUCCESS_FOLDER, "failure")
RATE = Names("fps frame_rate control_hz control_freq control_frequency hz")
# These describe the recording, not the robot, so nobody misses them.
BOOKKEEPING = Names(
    *(EPISODE, EPISODE_ENDS, ORDER, FIRST_FLAG, LAST_FLAG, SPLIT_COLUMN),
    "index task_index timestamps is_terminal terminate_episode reward rewards discount success num_samples",
    "compress_len next_observations unnamed:0 __index_level_0__",
)
HELD_OUT_SPLITS = ("validation", "valid", "val", "evaluation", "eval", "dev", "test")
# UMI records no action: its policies are trained on these poses.
POSE_AS_ACTION = re.compile(r"robot\d+_(eef_pos|eef_rot_axis_angle|gripper_width)")

# Words within names.
FLAG_WORD = words("terminated?", "termination", "terminals?", "truncated", "dones?", "is_pad", "is_last", "timestamps?")
OTHER_STEP_WORD = words("prev", "previous", "last", "past", "next", "history")
STATE_WORD = words(
    "states?", "proprio", "qpos", "qvel", "joints?", "(end)?pose", "pos", "positions?", "eef?", "gripper"
)
NOT_STATE_WORD = words(
    *("actions?", "(prev|previous|last|past)_?(act|cmd|command)s?", "next", "demo", "rewards?", "success", "done"),
    *("embeddings?", "language", "lang", "instruction", "tokens?", "timestamps?", "time", "stamp", "idx", "id"),
    *("images?", "depth", "cam", "cameras?", "intrinsics?", "extrinsics?", "calibration"),
)
COUNTER_WORD = words("index$")  # elsewhere in a name, or with several numbers, it is a finger
JOINT_SPACE_WORD = words("joints?", "qpos")
HAND_SPACE_WORD = words("cartesian", "eef?", "end", "tcp", "pose", "world")
ENCODING_WORD = words("deltas?", "rel", "relative", "abs", "absolute", "vel", "velocity", "pos", "position")
NOT_COLOUR_WORD = words(
    "depths?", "seg", "segmentation", "masks?", "normals", "flow", "pointcloud", "xyz", "goal", "next"
)
WRIST_CAMERA_WORD = words(r"wrist\d*", "hand", "gripper", "arm", "eef?", "tactile")
SCENE_CAMERA_WORD = words("agentview", "front", "top", "high", "main", "primary", "exterior", "static", "base", "head")


def is_held_out(split: str) -> bool:
    """Of the splits that a source declares, `val`, `test` and `val_unseen` are held out; `successes` is not."""
    return split.lower().replace("-", "_").split("_")[0] in HELD_OUT_SPLITS


def may_be_measured(key: str) -> bool:
    """Whether a column of this name may be taken for part of the action or the state, if it held numbers."""
    return "action" in key.lower() or key.lower().startswith(("obs", "state")) or bool(STATE_WORD.search(key))
