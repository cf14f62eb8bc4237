"""The one set of features that a LeRobot dataset has, or the reasons why its sources cannot share one."""

import shlex
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from lilymix.errors import LilymixError, format_list
from lilymix.robots.keys import joint_name, key_parts, matching
from lilymix.robots.likeness import Profile, differences
from lilymix.robots.readers.frames import Codec, Size
from lilymix.robots.readers.lerobot.metadata import is_depth_map
from lilymix.robots.sources.source import Source
from lilymix.robots.statistics import Statistics
from lilymix.robots.writer.columns import ENVIRONMENT_STATE, STATE, is_lerobot, policy_keys, shape_of
from lilymix.robots.writer.settings import WriterSettings
from lilymix.robots.writer.survey import SourceSurvey
from lilymix.textfiles import check_names


@dataclass
class Layout:
    version: str
    fps: float
    robot_type: str | None
    first: Source
    """Its descriptions of the features are kept."""
    tasks: dict[str, int]
    columns: dict[str, pa.DataType] = field(default_factory=dict)
    """Without the counters and the cameras."""
    state_copy: str | None = None
    """The column that is written as `observation.environment_state` too."""
    videos: dict[str, Size] = field(default_factory=dict)
    copied: dict[str, Codec] = field(default_factory=dict)
    """The videos that need no encoding."""
    images: dict[str, Size] = field(default_factory=dict)
    """Cameras that stay image files inside the Parquet."""
    notes: list[str] = field(default_factory=list)
    """Everything that the sources have and the dataset lacks."""

    def declared(self, key: str) -> dict[str, Any]:
        return self.first.reader.declared.get(key, {})


def plan_layout(surveys: Sequence[SourceSurvey], version: str, settings: WriterSettings, way_out: str) -> Layout:
    """`way_out` ends the refusal of unlike sources."""
    sources = [survey.source for survey in surveys]
    fps = sources[0].fps or 0
    robots = list(dict.fromkeys(source.robot_type for source in sources if source.robot_type))
    # GR00T's annotations are numbers in the table of tasks, so the source's own numbering is kept where it can be.
    texts = [text for source in sources for _, text in sorted(source.reader.tasks.items())]
    texts += [text for survey in surveys for text in survey.tasks]
    tasks = {text: index for index, text in enumerate(dict.fromkeys(texts))}
    layout = Layout(version, int(fps) if fps == int(fps) else fps, "+".join(robots) or None, sources[0], tasks)
    if len(robots) > 1:
        layout.notes.append(f"The sources name different robots, so the robot type is {layout.robot_type!r}.")
    if {"absolute", "relative"} <= {source.action_kind.kind for source in sources if len(sources) > 1}:
        kinds = format_list(f"{source.name}: {source.action_kind.kind}" for source in sources)
        layout.notes.append(f"The actions are of different kinds ({kinds}), and are written as they are.")
    if renamed := [source.name for source in sources if _joints(source) != _joints(sources[0])]:
        layout.notes.append(
            f"{format_list(renamed)} and {sources[0].name} name their dimensions differently. They are taken to be in "
            f"one order, and get the names of {sources[0].name}."
        )

    profiles = [_profile(survey, settings) for survey in surveys if len(surveys) > 1]
    problems = [
        text for other in profiles if other.name != profiles[0].name for text in differences(profiles[0], other)
    ]
    problems += _plan_cameras(layout, surveys, settings)
    problems += _plan_columns(layout, surveys, settings)
    if problems:
        lines = [f"  {problem}" for problem in dict.fromkeys(problems)]
        raise LilymixError("\n".join(["These sources cannot share a LeRobot dataset as they are:", *lines, way_out]))
    return layout


def _joints(source: Source) -> list[str]:
    """Dimensions that are only numbered have no name."""
    return [joint_name(name) for name in (*source.action_names, *source.state_names) if not name.endswith("]")]


def _profile(survey: SourceSurvey, settings: WriterSettings) -> Profile:
    source = survey.source
    action, state = Statistics.of_steps(survey.moments, source.action_names)
    names = source.action_names, source.state_names
    targets = source.action_kind.repeats_state
    return Profile(source.name, source.fps, *names, action, state, targets, settings.same_calibration)


def _plan_columns(layout: Layout, surveys: Sequence[SourceSurvey], settings: WriterSettings) -> list[str]:
    """A column that not all episodes have in one shape is left out, unless a policy would act on it."""
    keys = list(dict.fromkeys(key for survey in surveys for key in survey.types))
    patterns = [pattern for item in settings.drop_columns or () for pattern in item.split(",")]
    check_names([pattern for pattern in patterns if not matching(pattern, keys)], keys, "column", "--drop_columns")
    dropped = {key for pattern in patterns for key in matching(pattern, keys)}
    needed = {key for survey in surveys for key in policy_keys(survey.source)}
    problems, left_out = [], []
    for key in (key for key in keys if key not in dropped):
        types = {kind for survey in surveys for kind in survey.types.get(key, {None})}
        if (common := _common_type(types, key in layout.first.reader.declared)) is not None:
            layout.columns[key] = common
        elif key in needed:
            shapes = _by_value({survey.source.name: _describe(survey.types.get(key, {None})) for survey in surveys})
            advice = "read the sources with --action and --state that name the same numbers"
            problems.append(f"{key} differs ({shapes}). Leave it out with `{_flag('drop_columns', key)}`, or {advice}.")
        else:
            left_out.append(key)
    if left_out:
        layout.notes.append(f"Left out, since not all episodes have them in one shape: {format_list(left_out, 40)}.")

    is_converted = not any(is_lerobot(survey.source) for survey in surveys)
    wanted = settings.environment_state or (is_converted and not layout.videos)
    states = [key for key in (STATE, *layout.first.selection.state) if key in layout.columns]
    if wanted and states and ENVIRONMENT_STATE not in layout.columns:
        layout.state_copy = states[0]
        layout.columns[ENVIRONMENT_STATE] = layout.columns[states[0]]
    return problems


def _common_type(types: set[pa.DataType | None], is_declared: bool) -> pa.DataType | None:
    """Numbers of one shape take the widest type. Anything else but text needs LeRobot's own description."""
    if None in types:
        return None
    shapes = set(map(shape_of, types))
    if len(shapes) > 1 or (None in shapes and (len(types) > 1 or not (is_declared or pa.string() in types))):
        return None
    try:
        schemas = [pa.schema({"column": kind}) for kind in types]
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except pa.ArrowTypeError:  # flags in one episode, and numbers in another
        return next(kind for kind in sorted(types, key=str) if "bool" not in str(kind))


def _describe(types: set[pa.DataType | None]) -> str:
    shapes = ("absent" if kind is None else "x".join(map(str, shape_of(kind) or (1,))) for kind in types)
    return " or ".join(sorted(set(shapes)))


def _plan_cameras(layout: Layout, surveys: Sequence[SourceSurvey], settings: WriterSettings) -> list[str]:
    for survey in surveys:
        _leave_out_absent_cameras(survey, layout.notes, settings)
    if problems := [text for other in surveys[1:] for text in _camera_differences(surveys[0], other)]:
        return problems
    for key in surveys[0].cameras:
        footage = [cut[key] for survey in surveys for cut in survey.footage]
        sizes = Counter(each.size for each in footage if each)
        if len(sizes) > 1 and not settings.size:
            by_source = {
                s.source.name: sorted({_size(f.size) for cut in s.footage if (f := cut[key])}) for s in surveys
            }
            listed = _by_value({name: " and ".join(sizes) for name, sizes in by_source.items()})
            resize = _flag("image_size", _size(sizes.most_common(1)[0][0]))
            problems.append(f"The frames of {key} differ in size ({listed}). Resize them with `{resize}`.")
        size = settings.size or next(iter(sizes))
        features = [survey.source.reader.declared.get(survey.cameras[key], {}) for survey in surveys]
        if set(sizes) == {size} and all(feature.get("dtype") == "image" for feature in features):
            layout.images[key] = size
            continue
        layout.videos[key] = size
        stretches = [each.stretch for each in footage if each and each.stretch]
        # In v2.1 a video has no offset, so it must start and end with its episode.
        fits = layout.version != "v2.1" or all(stretch.packets == stretch.steps for stretch in stretches)
        codecs = {stretch.codec for stretch in stretches}
        if fits and len(stretches) == len(footage) and len(codecs) == 1 and set(sizes) == {size}:
            layout.copied[key] = codecs.pop()
        elif any(map(is_depth_map, features)) and set(sizes) != {size}:
            problems.append(f"{key} is a depth map, which is not resized. Leave it out with --cameras.")
    return problems


def _leave_out_absent_cameras(survey: SourceSurvey, notes: list[str], settings: WriterSettings) -> None:
    source = survey.source
    for key, name in list(survey.cameras.items()):
        lacking = [cut.ref.label for cut, footage in zip(survey.cuts, survey.footage, strict=True) if not footage[key]]
        if lacking and (len(lacking) < len(survey.cuts) or settings.cameras):
            raise LilymixError(
                f"{source.path}: the camera {name!r} is missing frames or files in {len(lacking):,} of "
                f"{len(survey.cuts):,} episodes ({format_list(lacking, 20)}). Restore them, choose other --cameras, "
                "or pass --no_images."
            )
        if lacking:
            notes.append(f"The videos of {name} are missing from {source.name}, so that camera is left out.")
            del survey.cameras[key]
    unwritten = [key for key, field in source.reader.fields.items() if field.kind in ("image", "other")]
    unwritten = [key for key in unwritten if key not in {*source.cameras, *source.reader.column_keys}]
    if unwritten and not is_lerobot(source):
        notes.append(
            f"Left out of {source.name}, as they are no colour cameras or numbers: {format_list(unwritten, 40)}."
        )


def _camera_differences(first: SourceSurvey, other: SourceSurvey) -> list[str]:
    ours = [key for key in first.cameras if key not in other.cameras]
    theirs = [key for key in other.cameras if key not in first.cameras]
    if not ours and not theirs:
        return []
    listed = _by_value({s.source.name: " and ".join(sorted(s.cameras)) or "no camera" for s in (first, other)})
    shared = [key_parts(key)[-1] for key in first.cameras if key in other.cameras]
    fewer = f"write fewer with `{_flag('cameras', *shared or ['primary' if ours and theirs else 'none'])}`"
    if len(ours) != len(theirs):
        return [f"The cameras differ ({listed}). To join them, {fewer}."]
    pairs = (_rename_item(other.cameras[old], old, new) for old, new in zip(theirs, ours, strict=True))
    rename = _flag("rename_cameras", f"{other.source.name}={','.join(pairs)}")
    return [f"The cameras differ ({listed}). If they show the same views, add `{rename}`. Otherwise {fewer}."]


def _rename_item(recorded: str, old: str, new: str) -> str:
    """The item of --rename_cameras by which the source's key `recorded` is written as `new`, and not as `old`."""
    if key_parts(old)[:-1] == key_parts(new)[:-1] and key_parts(recorded)[-1] == key_parts(old)[-1]:
        return f"{key_parts(old)[-1]}:{key_parts(new)[-1]}"
    return f"{recorded}:{new}"


def _size(size: Size) -> str:
    return f"{size[0]}x{size[1]}"


def _flag(name: str, *values: str) -> str:
    return shlex.join([f"--{name}", *values])


def _by_value(values: dict[str, str]) -> str:
    groups: dict[str, list[str]] = {}
    for name, value in values.items():
        groups.setdefault(value, []).append(name)
    return "; ".join(f"{format_list(names)}: {value}" for value, names in groups.items())
