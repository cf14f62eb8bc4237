"""The 32 scenes into which the Re-Mix paper cuts Bridge. A scene is named after the first of its folders."""

from typing import NamedTuple


class Scene(NamedTuple):
    """The folders that show one place, and its weight in per cent by size and by Re-Mix (the paper's Table 5)."""

    folders: tuple[str, ...]
    by_size: float
    remix: float


SCENES = (
    Scene(("toykitchen2",), 18.729, 9.618),
    Scene(("datacol2_tabletop_dark_wood",), 9.453, 4.847),
    Scene(("toykitchen1",), 6.931, 7.683),
    Scene(("toykitchen6",), 6.941, 5.736),
    Scene(("datacol2_toykitchen7",), 7.134, 6.905),
    Scene(("datacol2_toykitchen2",), 4.329, 3.652),
    Scene(("toykitchen7",), 3.280, 3.539),
    Scene(("datacol2_folding_table",), 3.852, 8.098),
    Scene(("datacol1_toykitchen6",), 3.607, 3.740),
    Scene(("datacol2_robot_desk",), 2.581, 3.415),
    Scene(("datacol2_toykitchen6",), 2.394, 2.740),
    Scene(("deepthought_folding_table",), 2.728, 1.391),
    Scene(("datacol2_laundry_machine", "laundry_machine"), 2.583, 3.964),
    Scene(("datacol2_toykitchen5", "toykitchen5"), 3.374, 4.994),
    Scene(("deepthought_toykitchen2",), 2.533, 1.343),
    Scene(("deepthought_robot_desk",), 1.978, 3.241),
    Scene(("tabletop_dark_wood",), 2.200, 2.469),
    Scene(("datacol2_toysink2", "toysink2_bww"), 2.257, 1.985),
    Scene(("toykitchen2_room8052",), 1.084, 2.959),
    Scene(("deepthought_toykitchen1", "datacol1_toykitchen1"), 1.868, 4.047),
    Scene(
        ("datacol2_folding_table_white_tray", "minsky_folding_table_white_tray", "datacol2_toykitchen7_white_tray"),
        3.786,
        4.840,
    ),
    Scene(("toysink3_bww", "toysink3"), 1.236, 1.488),
    Scene(("datacol2_toykitchen1",), 1.155, 2.194),
    Scene(("toysink1_room8052", "toysink1"), 0.979, 1.831),
    Scene(("tool_chest",), 0.472, 0.878),
    Scene(("toysink5",), 0.405, 0.003),
    Scene(("whiteboard",), 0.677, 1.293),
    Scene(("toykitchen4",), 0.372, 0.537),
    Scene(("toysink4",), 0.290, 0.002),
    Scene(("toykitchen3",), 0.124, 0.003),
    Scene(("realkitchen1_dishwasher",), 0.203, 0.054),
    Scene(("tabletop_light_wood", "tabletop_white", "realkitchen1_counter"), 0.465, 0.508),
)
_SCENE_OF_FOLDER = {folder: scene.folders[0] for scene in SCENES for folder in scene.folders}


def bridge_scene(path: str) -> str | None:
    """The scene of an episode's original path. Bridge's scripted episodes name none."""
    return next(filter(None, map(_SCENE_OF_FOLDER.get, path.split("/"))), None)
