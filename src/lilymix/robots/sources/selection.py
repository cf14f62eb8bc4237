"""Choose a source's action, state, cameras and task among its fields, by their usual names or the user's."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate

from lilymix.errors import LilymixError, format_list
from lilymix.robots import keys as known
from lilymix.robots.keys import key_parts, spelling
from lilymix.robots.limits import MAX_ACTION_WIDTH, MAX_STATE_WIDTH, check_limit
from lilymix.robots.readers.base import Field
from lilymix.robots.settings import SourceSettings
from lilymix.textfiles import check_names

# Wider observations are embeddings, scans or point clouds, unless they are called the state.
LOW_DIMENSIONAL = 256

Fields = Mapping[str, Field]
_ACTION_ORDER = {"world_vector": 0, "rotation_delta": 1, "gripper_closedness_action": 2, "open_gripper": 2}


@dataclass(frozen=True)
class Selection:
    action: tuple[str, ...]
    state: tuple[str, ...]
    cameras: tuple[str, ...]
    """The best candidate for the primary camera comes first."""
    task: str | None


def select(fields: Fields, options: SourceSettings, where: str) -> Selection:
    numbers = {key: field for key, field in fields.items() if field.kind == "number" and field.width}
    images = {key: field for key, field in fields.items() if field.kind == "image"}
    texts = {key: field for key, field in fields.items() if field.kind == "text"}
    # What is recorded once, such as an attribute `action_dim`, describes the steps and is no part of them.
    steps = {key: field for key, field in numbers.items() if field.per_step}
    action = find_action(steps, where) if options.action is None else named(options.action, numbers, "action", where)
    state = find_state(steps, action) if options.state is None else named(options.state, numbers, "state", where)
    if options.joints:
        action, state = (_in_order(keys, options.joints, fields) for keys in (action, state))
    cameras = find_cameras(images) if options.cameras is None else named(options.cameras, images, "camera", where)
    task = known.TASK.first(texts, part=-1) if options.task is None else named([options.task], texts, "task", where)[0]
    if options.action is None:
        _refuse_text_in_action(action, {key: field for key, field in texts.items() if field.per_step}, where)
    for what, keys, limit in (("action", action, MAX_ACTION_WIDTH), ("state", state, MAX_STATE_WIDTH)):
        width = sum(fields[key].width for key in keys)
        check_limit(width, limit, f"{where}: the width of the {what}", f"Name fewer or other keys with --{what}.")
    return Selection(action, state, cameras, task)


def _in_order(keys: tuple[str, ...], joints: Sequence[str], fields: Fields) -> tuple[str, ...]:
    """`keys` in the order in which `joints` lists their numbers, if it lists those of them all."""
    listed = [known.joint_name(name) for name in joints]
    starts = accumulate((fields[key].width for key in keys), initial=0)
    names = dimension_names(keys, fields)
    firsts = {key: known.joint_name(names[start]) for key, start in zip(keys, starts, strict=False)}
    return tuple(sorted(keys, key=lambda key: listed.index(firsts[key]))) if {*firsts.values()} <= {*listed} else keys


def describe_left_out(fields: Fields, used: Iterable[str | None]) -> list[str]:
    """Findings that name each field which holds a recording and is not among the `used` keys."""
    taken = set(used)
    by_reason: dict[str, list[str]] = {}
    for key, field in fields.items():
        if key in taken or not field.per_step or key in known.BOOKKEEPING or key_parts(key)[-1] in known.BOOKKEEPING:
            continue
        if field.kind == "number":
            reason = "Numbers that are not stored (name them with --state or --action to keep them)"
            reason = reason if field.shared else "Left out, since not all episodes share them"
        elif field.kind == "text":
            reason = "Left out, since they hold text"
        elif field.kind == "image":
            reason = "Cameras that are not stored (name them with --cameras to keep them)"
        else:
            reason = "Left out, since they are not numbers of a fixed shape, text or colour images"
        by_reason.setdefault(reason, []).append(key)
    return [f"{reason}: {format_list(keys, 40)}." for reason, keys in by_reason.items()]


def _refuse_text_in_action(action: Sequence[str], texts: Fields, where: str) -> None:
    """Among `action_x` and `action_y`, an `action_gripper` of words would otherwise be dropped unseen."""
    if action[0] in known.ACTION or not all(key.lower().startswith("action") for key in action):
        return
    for key in texts:
        if re.match(r"actions?[_. ]", key, re.IGNORECASE) and not known.FLAG_WORD.search(key):
            raise LilymixError(
                f"{where}: {key!r} seems to be part of the action, but holds text. Write numbers there, or name the "
                f"keys to use, as in --action {','.join(action[:8])}."
            )


def named(names: Sequence[str], fields: Fields, what: str, where: str) -> tuple[str, ...]:
    """The keys that the user means by `names`: a key, a group of keys, the end of just one key, or a pattern."""
    keys: list[str] = []
    for name in names:
        parts = key_parts(name.removeprefix("steps/"))
        same = [name] if name in fields else [key for key in fields if spelling(key) == spelling("/".join(parts))]
        group = _flatten([key for key in fields if key_parts(key)[: len(parts)] == parts])
        ending = [key for key in fields if key_parts(key)[-len(parts) :] == parts]
        if not same and re.search(r"[*?]", name):
            group = next(filter(None, (known.matching(start + name, fields) for start in ("", "*/", "*."))), [])
        if not same and not group and len(ending) > 1:
            raise LilymixError(f"{where}: the {what} {name!r} is ambiguous. Write one of: {format_list(ending, 40)}.")
        check_names([] if same or group or ending else [name], fields, f"{what} key", where)
        keys += same[:1] or group or ending
    return tuple(dict.fromkeys(keys))


def find_action(fields: Fields, where: str) -> tuple[str, ...]:
    candidates = known.ACTION.among(fields)
    if len(candidates) == 1:
        return (*candidates, *known.ACTION_PART.among(key for key in fields if fields[key].shared))
    if not candidates:
        for root in dict.fromkeys(key_parts(key)[0] for key in known.ACTION_GROUP.among(fields, part=0)):
            if group := _flatten([key for key in fields if key_parts(key)[0] == root]):
                if _are_alternatives(group, fields):
                    raise _ambiguous(where, "has several encodings of its action", group, fields)
                return tuple(group)
        candidates = [
            key
            for key in fields
            if "action" in key.lower()
            and key_parts(key)[0] not in known.OBSERVATION_GROUP
            and key_parts(key)[0] != "annotation"
            and not known.OTHER_STEP_WORD.search(key)
            and not known.FLAG_WORD.search(key)
        ]
        if len(candidates) > 1 and all(fields[k].width == 1 and k.lower().startswith("action") for k in candidates):
            return tuple(candidates)  # a spreadsheet, with a column for each number
    if len(candidates) > 1:
        raise _ambiguous(where, "has several keys that may be its action", candidates, fields)
    if not candidates and not (candidates := list(filter(known.POSE_AS_ACTION.fullmatch, fields))):
        raise _ambiguous(where, "has no key that is known to be an action", list(fields), fields)
    return tuple(candidates)


def find_state(fields: Fields, action: Sequence[str]) -> tuple[str, ...]:
    """The low-dimensional observations that all episodes share, without past actions."""
    usable = [
        key
        for key, field in fields.items()
        if field.shared
        and (key not in action or known.POSE_AS_ACTION.fullmatch(key))
        and key_parts(key)[-1] not in known.BOOKKEEPING
        and not known.NOT_STATE_WORD.search(key)
        and not (field.width == 1 and known.COUNTER_WORD.search(key))
        and (field.width <= LOW_DIMENSIONAL or key in known.STATE)
    ]
    keys = [key for key in usable if key_parts(key)[0] in known.OBSERVATION_GROUP]
    # A robomimic file's `states` is the simulator's memory, which serves only where it has no observations.
    keys += [key for key in usable if key_parts(key)[0].lower() == "state"]
    keys = keys or [key for key in usable if known.STATE_WORD.search(key) and not known.OTHER_STEP_WORD.search(key)]
    # `observation.state.arm` is a part of `observation.state` where both exist.
    whole = [key for key in keys if not any(key.startswith(f"{other}.") for other in keys)]
    return tuple(sorted(whole, key=lambda key: key not in known.STATE))


def find_cameras(fields: Fields) -> tuple[str, ...]:
    """Colour cameras, with those that see the whole scene first."""
    keys = [key for key, field in fields.items() if field.kind == "image" and not known.NOT_COLOUR_WORD.search(key)]

    def rank(key: str) -> tuple[bool, bool]:
        is_plain = key_parts(key)[-1] in ("image", "rgb", "image_0")
        return bool(known.WRIST_CAMERA_WORD.search(key)), not (is_plain or known.SCENE_CAMERA_WORD.search(key))

    return tuple(sorted(keys, key=rank))


def dimension_names(keys: Sequence[str], fields: Fields) -> tuple[str, ...]:
    """A name for each number of the joined keys, which records the order in which they were flattened."""
    names: list[str] = []
    for key in keys:
        field = fields[key]
        if field.names:
            names += field.names if len(keys) == 1 else [f"{key}.{name}" for name in field.names]
        else:
            names += [key] if field.width == 1 else [f"{key}[{index}]" for index in range(field.width)]
    return tuple(names)


def _flatten(group: list[str]) -> list[str]:
    """A dict action without its flags, in the source's order, except that Open X's usual three lead."""
    kept = [key for key in group if not known.FLAG_WORD.search(key)]
    return sorted(kept, key=lambda key: _ACTION_ORDER.get(key_parts(key)[-1], 3))


def _are_alternatives(group: list[str], fields: Fields) -> bool:
    """Whether the parts of a dict action say the same thing in several ways, so that joining them would be wrong."""
    members = [".".join(key_parts(key)[1:]) for key in group]
    vectors = [member for member, key in zip(members, group, strict=True) if fields[key].width >= 3]
    subjects = [re.sub(r"[\W_]", "", known.ENCODING_WORD.sub("", member)) for member in vectors]
    return (
        sum("action" in member for member in vectors) > 1
        or len(set(subjects)) < len(subjects)
        or (any(map(known.JOINT_SPACE_WORD.search, vectors)) and any(map(known.HAND_SPACE_WORD.search, vectors)))
    )


def _ambiguous(where: str, problem: str, keys: Sequence[str], fields: Fields) -> LilymixError:
    listed = format_list((f"{key} ({fields[key].width})" for key in keys), 40) or "it has no numbers"
    return LilymixError(f"{where} {problem}. Choose with --action among these keys (widths): {listed}.")
