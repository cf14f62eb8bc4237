import pytest

from lilymix.errors import LilymixError
from lilymix.robots.readers.base import Field
from lilymix.robots.settings import SourceSettings
from lilymix.robots.sources.selection import select


def choose(text, **options):
    """`text` lists fields as key:width, key:image or key:text."""
    pairs = (item.split(":") for item in text.split())
    fields = {key: Field("number", (int(kind),)) if kind.isdecimal() else Field(kind) for key, kind in pairs}
    return select(fields, SourceSettings(**options), "here")


@pytest.mark.parametrize(
    ("fields", "action", "state"),
    [
        ("actions:7 state:8 timestamp:1 index:1 next.reward:1", "actions", "state"),
        ("actions:8 joint_position:7 gripper_position:1 frame_index:1", "actions", "joint_position gripper_position"),
        (
            "observation.effort:14 observation.state:14 observation.state.arm:7 action:14 action.arm:7",
            "action",
            "observation.state observation.effort",
        ),
        (
            "action.left_arm:7 action.left_gripper:1 action.done:1 observation.state.arm:7 observation.state.gripper:1",
            "action.left_arm action.left_gripper",
            "observation.state.arm observation.state.gripper",
        ),
        ("action:7 action_dict/joint_velocity:7 observation/joint_position:7", "action", "observation/joint_position"),
        (
            "action:7 observation/natural_language_embedding:512 observation/prev_action:7 observation/scan:1080 "
            "observation/task_id:1 observation.image.head.is_fresh:1 observation/robot_state:15",
            "action",
            "observation/robot_state",
        ),
        ("actions:7 states:45 rewards:1", "actions", "states"),
        ("actions:7 obs/ee_pos:3 states:45 robot_states:9", "actions", "obs/ee_pos"),
        ("robot_action:6 prev_action:6 annotation.human.action.task_description:1 qpos:6", "robot_action", "qpos"),
        ("action:6 observation.state:400", "action", "observation.state"),
        ("Action:6 Obs.Pos:3 Obs.gripper_is_closed:1 Obs.is_first:1", "Action", "Obs.Pos Obs.gripper_is_closed"),
        ("action_0:1 action_1:1 state_0:1 state_1:1", "action_0 action_1", "state_0 state_1"),
        (
            "action.arm:6 action.timestamp:1 action.truncated:1 obs/index_tip:3 obs/frame_index:1",
            "action.arm",
            "obs/index_tip",
        ),
        ("action:6 obs/left_index:4 obs/frame_index:1", "action", "obs/left_index"),
        ("actions:7 obs/lastAction:7 obs/prev_cmd:7 obs/reaction_force:3", "actions", "obs/reaction_force"),
    ],
)
def test_usual_names(fields, action, state):
    selection = choose(fields)
    assert (selection.action, selection.state) == (tuple(action.split()), tuple(state.split()))


@pytest.mark.parametrize(
    "fields",
    [
        "action/actions:7 action/rel_actions_gripper:7 action/rel_actions_world:7",
        "action.joint_position:7 action.cartesian_position:6",
        "action.joints:12 action.joints_delta:12",
        "action.absolute:8 action.relative:8",
        "action:7 actions:7",
        "raw_action:7 filtered_action:7",
        "torque:7 command:7",
    ],
)
def test_an_ambiguous_action_lists_the_candidates(fields):
    with pytest.raises(LilymixError, match="--action") as error:
        choose(fields)
    assert all(item.split(":")[0] in str(error.value) for item in fields.split())


def test_keys_are_named_whole_by_group_or_by_ending():
    fields = "cmd/arm:6 cmd/hand:1 obs/left/pos:3 obs/right/pos:3 obs/top:image obs/wrist:image"
    selection = choose(fields, action=("cmd",), state=("obs.right.pos", "left/pos"), cameras=("wrist",))
    assert selection.action == ("cmd/arm", "cmd/hand")
    assert (selection.state, selection.cameras) == (("obs/right/pos", "obs/left/pos"), ("obs/wrist",))
    with pytest.raises(LilymixError, match=r"ambiguous.*obs/left/pos, obs/right/pos"):
        choose(fields, action=("cmd",), state=("pos",))
    with pytest.raises(LilymixError, match=r"unknown action key 'cmd/amr'.*cmd/arm, cmd/hand"):
        choose(fields, action=("cmd/amr",))


def test_cameras_are_in_colour_with_the_scene_first():
    cameras = choose("action:7 left_wrist:image top_depth:image side:image cam_high:image").cameras
    assert cameras == ("cam_high", "side", "left_wrist")
