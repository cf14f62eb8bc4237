"""Name the files that lie among the sources and that no reader takes."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from lilymix.errors import format_list

_NOT_DATA = (".md", ".txt", ".pdf", ".html", ".log", ".py", ".ipynb", ".sh", ".yaml", ".yml", ".toml", ".lock", "")
_TO_TABLE = "a Parquet or CSV table with a row for each step and the columns episode_index, action and state"
# A file by which another format is known, and what to do about it.
_OTHER_FORMATS = {
    ("ep_start_end_ids.npy", "auto_lang_ann.npy"): (
        "CALVIN's .npz files are not read. Convert them to RLDS, as github.com/hyy02/calvin_rlds_builder does, or "
        "write each range of ep_start_end_ids.npy as an HDF5 group data/demo_N with actions and obs/robot_obs."
    ),
    (".mcap", ".bag", ".db3"): (
        "MCAP files and ROS bags are not read, since their topics have no common clock. Read them with the mcap or "
        f"rosbags package, resample the topics to one rate, and save a LeRobot dataset or {_TO_TABLE}."
    ),
    (".npz", ".npy", ".pkl", ".pt", ".xlsx", ".xls", ".feather"): f"To use such data, save it as {_TO_TABLE}.",
    (".zip", ".tar", ".gz", ".bz2", ".xz", ".zst"): "Unpack compressed files first.",
    (".mp4", ".mkv", ".avi", ".mov", ".webm"): "Videos are read only as the cameras of a LeRobot dataset.",
}


def may_hold_data(file: Path) -> bool:
    return file.suffix.lower() not in _NOT_DATA


def describe_unread(files: Sequence[Path], root: Path) -> str:
    """A finding that lists `files` by type, with the way to have them read."""
    by_type: dict[str, list[str]] = {}
    for file in files:
        by_type.setdefault(file.suffix.lower(), []).append(file.relative_to(root).as_posix())
    listed = "; ".join(format_list(names, 5) for names in by_type.values())
    return f"Files that were not read: {listed}. {advice(files)}".strip()


def advice(files: Iterable[Path]) -> str:
    signs = {sign for file in files for sign in (file.name, file.suffix.lower())}
    return " ".join(text for known, text in _OTHER_FORMATS.items() if not signs.isdisjoint(known))
