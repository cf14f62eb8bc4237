"""Make view and object features from the images of Matterport3D's viewpoints, or from their captions."""

import io
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from scipy.special import log_softmax

from lilymix.errors import LilymixError, check_all, format_list
from lilymix.fingerprints import digest, file_stamp
from lilymix.hub.locations import model_revision, public_name
from lilymix.hub.output import OutputFolder
from lilymix.options import option
from lilymix.processes import Processes
from lilymix.tours.encoder import DEFAULT_ENCODER, ImageEncoder, locate_encoder, prompts_for
from lilymix.tours.labels.vocabulary import OBJECTS, ROOMS
from lilymix.vln.features.captions import (
    DEFAULT_CAPTION_MODEL,
    PREFIX,
    CaptionEncoder,
    caption_files,
    object_features,
    read_captions,
)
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
    encoder: str = option(DEFAULT_ENCODER, "For images: an open_clip model. Use the one that built the tours.")
    caption_model: str = option(DEFAULT_CAPTION_MODEL, "For captions: the text model whose word embeddings to use.")


@dataclass(frozen=True)
class ExtractionResult:
    files: list[Path]
    encoder: str
    buildings: int
    viewpoints: int


@dataclass(frozen=True)
class _Building:
    graph: Graph
    panoramas: dict[str, Any]  # by viewpoint, a `Panorama` or the texts of its views
    objects: dict[str, dict[str, VisibleObject]]
    stamp: str


# For each viewpoint: its name, its views' features and class logits, and its objects' features.
_Embedded = Iterator[tuple[str, np.ndarray, list[np.ndarray], np.ndarray]]


def _find_sources(folder: Path, graphs: Graphs) -> tuple[dict[str, Path], bool]:
    """Each building's subfolder of images or, if there are none, its file of captions; and whether it is images."""
    entries = sorted(entry for entry in folder.glob("*") if entry.name[0] != ".")
    subfolders = {entry.name: entry for entry in entries if entry.is_dir()}
    has_images = bool(subfolders.keys() & graphs.files)
    found = subfolders if has_images else caption_files(folder)
    if not found.keys() & graphs.files:
        raise LilymixError(
            f"{folder} has no subfolder named after a building in {graphs.folder}, and no SCAN.json of captions. "
            "Give the folder of scans, such as v1/scans, or of captions."
        )
    if others := [entry.name for scan, entry in found.items() if scan not in graphs.files]:
        what = "folders" if has_images else "files"
        logger.warning("Skipped the %s that have no graph in %s: %s.", what, graphs.folder, format_list(others))
    return {scan: found[scan] for scan in graphs.files if scan in found}, has_images


def _find_building(source: Path, graph: Graph, boxes: BoundingBoxes | None) -> _Building:
    panoramas: dict[str, Any]
    content: dict[str, Any]
    if source.is_dir():
        panoramas = _whole_panoramas(source, graph)
        content = {name: [file_stamp(file) for file in panorama.files] for name, panorama in panoramas.items()}
    else:
        content = panoramas = read_captions(source, graph)
    objects = dict(
        check_all(lambda name: (name, _checked_objects(boxes, graph.scan, name)), panoramas) if boxes else []
    )
    return _Building(graph, panoramas, objects, digest(graph.scan, graph.viewpoints, graph.poses, content, objects))


def _whole_panoramas(folder: Path, graph: Graph) -> dict[str, Panorama]:
    found = find_panoramas(folder)
    if missing := [name for name in graph.linked_viewpoints if name not in found]:
        name = missing[0]
        raise LilymixError(
            f"{folder} has no whole panorama of viewpoint {format_list(missing)}. It needs {name}_skybox0_sami.jpg to "
            f"_skybox5_sami.jpg (unzip matterport_skybox_images.zip), {name}_skybox_small.jpg, or the views "
            f"{name}/0.jpg to 35.jpg."
        )
    return {name: found[name] for name in graph.viewpoints if name in found}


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


def _embed_images(building: _Building, encoder: ImageEncoder) -> _Embedded:
    for name, views in _rendered(building):
        crops = (crop_object(views, obj) for obj in building.objects.get(name, {}).values())
        features, objects = np.split(encoder.embed([*views, *crops]), [VIEW_COUNT])
        # One softmax over these gives the room and the object distribution half each, as in pre-training.
        classes = [log_softmax(encoder.logits(features, prompts_for(v.labels)), axis=1) for v in (ROOMS, OBJECTS)]
        yield name, features, classes, objects


def _embed_captions(building: _Building, encoder: CaptionEncoder) -> _Embedded:
    for name, texts in building.panoramas.items():
        features = encoder.embed(texts)
        yield name, features, [], object_features(features, building.objects.get(name, {}))


def _extract(building: _Building, encoder: ImageEncoder | CaptionEncoder) -> bytes:
    """One building as an HDF5 file with a group for each output file."""
    is_text = isinstance(encoder, CaptionEncoder)
    embed: Callable[..., _Embedded] = _embed_captions if is_text else _embed_images
    buffer = io.BytesIO()
    with h5py.File(buffer, "w") as file:
        views_group, objects_group = file.create_group(VIEWS_FILE), file.create_group(OBJECTS_FILE)
        for name, features, classes, objects in embed(building, encoder):
            key = f"{building.graph.scan}_{name}"
            views_group[key] = np.hstack([features, *classes]).astype(np.float16)
            if len(objects):
                _write_objects(objects_group, key, objects, building.objects[name])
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
    """Write views.hdf5, and objects.hdf5 given boxes, for every building that `images` covers.

    ```python
    from lilymix import ExtractionSettings, extract_features

    print(extract_features("scans", ExtractionSettings("connectivity", output_dir="features")).files)
    ```

    `images` holds a subfolder of images for each building, or a SCAN.json with the captions of its views.
    Finished buildings are kept, so a rerun does only the new and changed ones. Several processes share them out.
    """
    boxes = None if settings.bboxes is None else BoundingBoxes(settings.bboxes)
    graphs = Graphs(settings.connectivity)
    sources, has_images = _find_sources(Path(images), graphs)
    if not has_images and settings.encoder != DEFAULT_ENCODER:
        raise LilymixError(f"{images} holds captions, and --encoder is for images. Give --caption_model instead.")
    buildings = check_all(lambda scan: _find_building(sources[scan], graphs[scan], boxes), sources)
    if has_images:
        weights = locate_encoder(settings.encoder)
        made_by, revision = weights.name, weights.revision or ""
    else:
        made_by, revision = PREFIX + public_name(settings.caption_model), model_revision(settings.caption_model)
    attributes = {"encoder": made_by, "encoder_revision": revision, "format_version": FORMAT_VERSION}
    names = [VIEWS_FILE, OBJECTS_FILE] if boxes else [VIEWS_FILE]
    output = OutputFolder(settings.output_dir, "vln-features", names)
    folder = output.private / "pieces"
    pieces = {folder / f"{digest(building.stamp, attributes)}.hdf5": building for building in buildings}
    fingerprint = digest([piece.name for piece in pieces], names)

    processes = Processes()

    @cache  # a rerun with nothing to do loads none
    def encoder() -> ImageEncoder | CaptionEncoder:
        return ImageEncoder(weights, processes.device) if has_images else CaptionEncoder(settings.caption_model)

    def publish() -> None:
        if not output.is_current(fingerprint):
            for name in names:
                _join(pieces, output.stage / name, attributes)
            output.commit(fingerprint, keep=[OBJECTS_FILE])  # a run for R2R leaves REVERIE's
            for superseded in set(folder.iterdir()) - set(pieces):
                superseded.unlink()

    with ExitStack() as stack:
        processes.on_main(lambda: stack.enter_context(output).name)
        processes.write_missing(pieces, lambda building: _extract(building, encoder()), "Buildings")
        processes.on_main(publish)
    count = sum(len(building.panoramas) for building in buildings)
    return ExtractionResult([output.path / name for name in names], made_by, len(buildings), count)
