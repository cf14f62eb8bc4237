"""Extract CLIP view and object features from the images of Matterport3D's viewpoints."""

import io
import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import h5py
import numpy as np
from scipy.special import log_softmax

from lilymix.errors import LilymixError, check_all, format_list
from lilymix.fingerprints import digest, file_stamp
from lilymix.hub.output import OutputFolder
from lilymix.options import option
from lilymix.processes import Processes
from lilymix.tours.encoder import DEFAULT_ENCODER, ImageEncoder, locate_encoder, prompts_for
from lilymix.tours.labels.vocabulary import OBJECTS, ROOMS
from lilymix.vln.matterport.graphs import Graph, Graphs
from lilymix.vln.matterport.objects import BoundingBoxes, VisibleObject
from lilymix.vln.matterport.panoramas import Panorama, find_panoramas, read_image
from lilymix.vln.matterport.views import VIEW_COUNT, VIEW_HEIGHT, VIEW_WIDTH, box_direction

logger = logging.getLogger(__name__)

VIEWS_FILE, OBJECTS_FILE = "views.hdf5", "objects.hdf5"
FORMAT_VERSION = 1


@dataclass
class ExtractionSettings:
    """The settings of `extract_features`.

    ```python
    from lilymix import ExtractionSettings

    settings = ExtractionSettings("connectivity", output_dir="features", bboxes="BBox")
    ```
    """

    connectivity: str = field(metadata={"help": "The folder of SCAN_connectivity.json files."})
    output_dir: str = field(metadata={"help": "Where to write views.hdf5 and objects.hdf5."})
    bboxes: str | None = option(None, "REVERIE's BBox folder or merged file. With it, objects are extracted too.")
    encoder: str = option(DEFAULT_ENCODER, "An open_clip model. Use the one that built the tours.")


@dataclass(frozen=True)
class ExtractionResult:
    files: list[Path]
    encoder: str
    buildings: int
    viewpoints: int


@dataclass(frozen=True)
class _Building:
    graph: Graph
    panoramas: dict[str, Panorama]
    objects: dict[str, dict[str, VisibleObject]]

    @property
    def stamp(self) -> str:
        files = {name: [file_stamp(file) for file in panorama.files] for name, panorama in self.panoramas.items()}
        return digest(self.graph.scan, self.graph.viewpoints, self.graph.poses, files, self.objects)


def _find_buildings(images: Path, graphs: Graphs, boxes: BoundingBoxes | None) -> list[_Building]:
    scans = [scan for scan in graphs.files if (images / scan).is_dir()]
    if not scans:
        raise LilymixError(
            f"{images} has no subfolder named after a building in {graphs.folder}. Give the folder of scans, such as "
            "v1/scans."
        )
    if others := sorted(f.name for f in images.iterdir() if f.is_dir() and f.name not in scans and f.name[0] != "."):
        logger.warning("Skipped the folders that have no graph in %s: %s.", graphs.folder, format_list(others))
    return check_all(lambda scan: _find_building(images / scan, graphs[scan], boxes), scans)


def _find_building(folder: Path, graph: Graph, boxes: BoundingBoxes | None) -> _Building:
    found = find_panoramas(folder)
    linked = (name for name, neighbours in zip(graph.viewpoints, graph.neighbours, strict=True) if len(neighbours))
    if missing := [name for name in linked if name not in found]:
        name = missing[0]
        raise LilymixError(
            f"{folder} has no whole panorama of viewpoint {format_list(missing)}. It needs {name}_skybox0_sami.jpg to "
            f"_skybox5_sami.jpg (unzip matterport_skybox_images.zip), {name}_skybox_small.jpg, or the views "
            f"{name}/0.jpg to 35.jpg."
        )
    panoramas = {name: found[name] for name in graph.viewpoints if name in found}
    objects = check_all(lambda name: (name, _checked_objects(boxes, graph.scan, name)), panoramas) if boxes else []
    return _Building(graph, panoramas, dict(objects))


def _checked_objects(boxes: BoundingBoxes, scan: str, viewpoint: str) -> dict[str, VisibleObject]:
    objects = boxes.visible(scan, viewpoint)
    for object_id, obj in objects.items():
        shown = zip(obj.views, obj.boxes, strict=False)
        if len(obj.views) != len(obj.boxes) or not all(0 <= v < VIEW_COUNT and len(b) == 4 for v, b in shown):
            raise LilymixError(
                f"In the bounding boxes of {scan}_{viewpoint}, object {object_id} needs one bbox2d of four numbers "
                "for each view, from 0 to 35, in its visible_pos."
            )
    return objects


def crop_object(views: Sequence[np.ndarray], obj: VisibleObject) -> np.ndarray:
    """The object where most of it shows, at least one pixel of it. Views may have any size."""
    view, (x, y, width, height) = obj.largest_box
    size = np.array(views[view].shape[1::-1])
    scale = size / (VIEW_WIDTH, VIEW_HEIGHT)
    left, top = start = np.clip(np.floor((x, y) * scale), 0, size - 1).astype(int)
    right, bottom = np.clip(np.ceil((x + width, y + height) * scale), start + 1, size).astype(int)
    return views[view][top:bottom, left:right]


def _rendered(building: _Building) -> Iterator[tuple[str, list[np.ndarray]]]:
    """Each viewpoint's views. The next are read and rendered while the encoder works on these."""
    graph, names = building.graph, list(building.panoramas)

    def render(name: str) -> list[np.ndarray]:
        try:
            return building.panoramas[name].views(graph.poses[graph.index[name], :3, :3])
        except LilymixError:
            check_all(
                lambda file: read_image(file).shape,
                (file for panorama in building.panoramas.values() for file in panorama.files),
            )
            raise

    with ThreadPoolExecutor(1) as pool:
        pending = [pool.submit(render, name) for name in names[:1]]
        for number, name in enumerate(names, start=1):
            pending += [pool.submit(render, following) for following in names[number : number + 1]]
            yield name, pending.pop(0).result()


def _write_objects(group: h5py.Group, key: str, features: np.ndarray, objects: Mapping[str, VisibleObject]) -> None:
    array = group.create_dataset(key, data=features.astype(np.float16))
    largest = [obj.largest_box for obj in objects.values()]
    array.attrs["obj_ids"] = list(objects)
    array.attrs["directions"] = [box_direction(view, box) for view, box in largest]
    array.attrs["sizes"] = [box[2:] for _, box in largest]


def _extract(building: _Building, encoder: ImageEncoder) -> bytes:
    """One building as an HDF5 file with a group for each output file."""
    buffer = io.BytesIO()
    with h5py.File(buffer, "w") as file:
        views_group, objects_group = file.create_group(VIEWS_FILE), file.create_group(OBJECTS_FILE)
        for name, views in _rendered(building):
            key, objects = f"{building.graph.scan}_{name}", building.objects.get(name, {})
            embedded = encoder.embed([*views, *(crop_object(views, obj) for obj in objects.values())])
            features = embedded[:VIEW_COUNT]
            # One softmax over these gives the room and the object distribution half each, as in pre-training.
            classes = [log_softmax(encoder.logits(features, prompts_for(v.labels)), axis=1) for v in (ROOMS, OBJECTS)]
            views_group[key] = np.hstack([features, *classes]).astype(np.float16)
            if objects:
                _write_objects(objects_group, key, embedded[VIEW_COUNT:], objects)
        file.attrs["feature_size"] = encoder.feature_size
    return buffer.getvalue()


def _join(pieces: Iterable[Path], target: Path, attributes: Mapping[str, object]) -> None:
    with h5py.File(target, "w") as joined:
        for path in pieces:
            with h5py.File(path, "r") as piece:
                joined.attrs.update({**attributes, "feature_size": piece.attrs["feature_size"]})
                for key, array in piece[target.name].items():
                    piece.copy(array, joined, key)


def extract_features(images: str | Path, settings: ExtractionSettings) -> ExtractionResult:
    """Write views.hdf5, and objects.hdf5 given boxes, for every building that has a subfolder in `images`.

    ```python
    from lilymix import ExtractionSettings, extract_features

    print(extract_features("scans", ExtractionSettings("connectivity", output_dir="features")).files)
    ```

    Finished buildings are kept, so a rerun does only the new and changed ones. Several processes share them out.
    """
    boxes = None if settings.bboxes is None else BoundingBoxes(settings.bboxes)
    buildings = _find_buildings(Path(images), Graphs(settings.connectivity), boxes)
    weights = locate_encoder(settings.encoder)
    attributes = {"encoder": weights.name, "encoder_revision": weights.revision or "", "format_version": FORMAT_VERSION}
    names = [VIEWS_FILE, OBJECTS_FILE] if boxes else [VIEWS_FILE]
    output = OutputFolder(settings.output_dir, "vln-features", names)
    folder = output.private / "pieces"
    pieces = {folder / f"{digest(building.stamp, attributes)}.hdf5": building for building in buildings}
    fingerprint = digest([piece.name for piece in pieces], names)

    processes = Processes()
    encoder = cache(lambda: ImageEncoder(weights, processes.device))  # a rerun with nothing to do loads none

    def publish() -> None:
        if not output.is_current(fingerprint):
            for name in names:
                _join(pieces, output.stage / name, attributes)
            output.commit(fingerprint)
            for superseded in set(folder.iterdir()) - set(pieces):
                superseded.unlink()

    with ExitStack() as stack:
        processes.on_main(lambda: stack.enter_context(output).name)
        processes.write_missing(pieces, lambda building: _extract(building, encoder()), "Buildings")
        processes.on_main(publish)
    count = sum(len(building.panoramas) for building in buildings)
    return ExtractionResult([output.path / name for name in names], weights.name, len(buildings), count)
