"""Running a fine-tuned agent one step at a time, on the caller's own observations."""

import math
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from transformers import AutoConfig, AutoModelForMultipleChoice, AutoProcessor

from .attention_lily import Projections
from .map_lily import Map, Option
from .observation_lily import PANORAMA_ELEVATIONS, PANORAMA_HEADINGS, Observation, Views
from .processing_lily import WHOLE_IMAGE, LilyProcessor
from .route_lily import Route, decision_inputs

Inputs = dict[str, torch.Tensor]
# A viewpoint that is reported this far from where it was before is another place under the same id.
POSITION_TOLERANCE = 1.0
# In metres. The longest step in Matterport3D is 17, and in centimetres each of its viewpoints has one above 23.
LONGEST_STEP = 20.0
# With y up, neighbours share their y and some lie nearly overhead. No viewpoint of Matterport3D meets both bounds.
FLAT_SHARE = 0.05
STEEPEST = math.radians(60)


def encode_instructions(model: Any, processor: LilyProcessor, instructions: Sequence[str]) -> list[Projections]:
    text = processor.encode_text(instructions)
    return model.encode_instructions(*(torch.from_numpy(array).to(model.device) for array in text.values()))


@torch.no_grad()
def score_routes(
    model: Any,
    routes: Sequence[Route],
    instruction_ids: Sequence[int],
    memory: list[Projections],
    prepare: Callable[[Inputs], Inputs] | None = None,
) -> tuple[torch.Tensor, list[str | None]]:
    """Logits (S, N) of each route's actions, and the object that the agent would name at its end, if it sees one.

    `prepare` takes the inputs on the CPU and gives them on the model's device, perhaps with rows of padding.
    """
    inputs = decision_inputs(routes, instruction_ids, model.config.use_map)
    inputs = prepare(inputs) if prepare else {name: x.to(model.device) for name, x in inputs.items()}
    output = model(**inputs, memory=memory, return_dict=True)
    objects: list[str | None] = [None] * len(routes)
    if output.object_logits is not None:
        for row, best in enumerate(output.object_logits[: len(routes)].argmax(1).tolist()):
            visible = routes[row].observation.objects
            objects[row] = visible.object_ids[best] if visible and visible.object_ids else None
    return output.logits[: len(routes)].cpu(), objects


@torch.no_grad()
def score_options(
    model: Any, maps: Mapping[int, Map], memory: list[Projections], prepare: Callable[[Inputs], Inputs] | None = None
) -> list[np.ndarray]:
    """Score the latest route of each map, keyed by its instruction, and give the logits (O,) of all its options."""
    logits, objects = score_routes(model, [known.route for known in maps.values()], list(maps), memory, prepare)
    for known, row, object_id in zip(maps.values(), logits.tolist(), objects, strict=True):
        known.record(row, object_id)
    scores = np.array(
        [known.scores[option.route][option.action] for known in maps.values() for option in known.options]
    )
    if model.map_head is not None:
        travel = torch.from_numpy(np.concatenate([known.travel() for known in maps.values()]))
        scores += model.map_head.travel_logits(travel.to(model.device)).cpu().numpy()
    return np.split(scores, np.cumsum([len(known.options) for known in maps.values()])[:-1])


def can_walk(config: Any) -> bool:
    """Whether a stored model has a trained navigation head, from fine-tuning or from pre-training."""
    saved_as = config.architectures
    return saved_as == ["LilyForNavigation"] or (saved_as == ["LilyForPreTraining"] and config.use_map)


def start_map(config: Any, observation: Observation, heading: float, max_moves: int) -> Map:
    max_moves = min(max_moves, config.max_nodes - 1)
    return Map(Route(observation, heading, max_moves), max_moves, config.use_map)


@dataclass(frozen=True)
class Decision:
    """What to do next.

    Attributes:
        route: The viewpoints to walk through. Unless `stop` is true, call `step` again at the last of them.
        stop: Whether the walk ends after `route`, which may then be empty.
        probabilities: Of going to each known viewpoint; the present one means stopping, here or further back.
        object_id: REVERIE: the object picked at the stop, if one is visible there.
    """

    route: list[str]
    stop: bool
    probabilities: dict[str, float]
    object_id: str | None = None


class Navigator:
    """Steps an agent through your own simulator or robot, with the decisions of `lilymix vln predict`.

    ```python
    import numpy as np
    from lilymix import Navigator

    navigator = Navigator.from_pretrained("agent")
    navigator.reset("Leave the kitchen and stop in the bedroom.", heading=0.0)
    views = np.random.randn(36, navigator.model.config.feature_size)  # yours come from the agent's encoder
    decision = navigator.step("kitchen", (0, 0, 1.5), views, {"hall": (2, 0, 1.5), "porch": (0, -3, 1.5)})
    print(decision.route, decision.stop, decision.probabilities)
    ```

    Positions are metres with z up. A heading is atan2(dx, dy) in radians, as in R2R: 0 is +y, and right is positive.
    `step` refuses neighbours that show other units or another axis pointing up, unless `check_frame` is False.
    """

    def __init__(self, model: Any, processor: LilyProcessor) -> None:
        self.model, self.processor = model.eval(), processor
        self._memory: list[Projections] | None = None
        self._heading = 0.0
        self.check_frame = True
        self._walk: tuple[Map, Option] | None = None  # the map, and the option that was last chosen on it

    @classmethod
    def from_pretrained(cls, name_or_path: str | os.PathLike[str], device: str = "cpu", **kwargs: Any) -> Self:
        """Load an agent from a folder or the Hub. `kwargs`, such as `revision`, are those of transformers."""
        kwargs.setdefault("trust_remote_code", False)
        config = AutoConfig.from_pretrained(name_or_path, **kwargs)
        if not can_walk(config):
            saved_as = config.architectures
            raise ValueError(f"{name_or_path} holds {saved_as}, not an agent. Train one with `lilymix vln finetune`.")
        model = AutoModelForMultipleChoice.from_pretrained(name_or_path, **kwargs)
        return cls(model.to(device), AutoProcessor.from_pretrained(name_or_path, **kwargs))

    @torch.no_grad()
    def reset(self, instruction: str, heading: float = 0.0) -> None:
        """Begin a walk, facing `heading`, with an empty map."""
        if not isinstance(instruction, str) or not instruction.strip():
            raise ValueError(f"The instruction is {instruction!r}; give a text.")
        if abs(radians := float(_numbers(heading, (), "heading"))) > 4 * math.pi:
            raise ValueError(f"The heading is {radians:g}, over two full turns. Give it in radians, not degrees.")
        self._heading = radians
        self._memory, self._walk = encode_instructions(self.model, self.processor, [instruction]), None

    def step(
        self,
        viewpoint: str,
        position: ArrayLike,
        views: ArrayLike,
        neighbours: Mapping[str, ArrayLike],
        objects: Mapping[str, Mapping[str, ArrayLike]] | None = None,
    ) -> Decision:
        """Look around and decide. A step that is refused changes nothing.

        Args:
            viewpoint: Where the agent stands: anywhere at first, and then the end of the last route.
            position: (3,).
            views: (36, F). View i looks at heading 30 x (i mod 12) and elevation 30 x (i div 12 - 1) degrees in the
                building's frame, whichever way the agent faces.
            neighbours: The position of each viewpoint that one step reaches.
            objects: REVERIE: for each visible object its `features` (G,), its `direction` (heading, elevation) and
                the `size` (width, height) of its box in a 640 x 480 view.
        """
        if self._memory is None:
            raise RuntimeError("No walk is under way. Call reset(instruction) first, and again after each stop.")
        config = self.model.config
        observation = _observation(config, viewpoint, position, views, neighbours, objects)
        if self.check_frame:
            _check_frame(viewpoint, observation.positions - observation.positions[0])
        if self._walk is None:
            known = start_map(config, observation, self._heading, config.max_walk_steps)
        else:
            known, chosen = self._walk
            _check_place(known, chosen, observation)
            known.arrive(chosen.route.extend(chosen.action, observation))
        (logits,) = score_options(self.model, {0: known}, self._memory)
        if np.isnan(logits).any():
            self._memory = None
            raise RuntimeError("The model's scores are not numbers: its training diverged.")
        probabilities = known.probabilities(logits, config.travel_cost)
        by_viewpoint: dict[str, float] = {}
        for option, probability in zip(known.options, probabilities.tolist(), strict=True):
            name = option.viewpoint if option.action else viewpoint
            by_viewpoint[name] = by_viewpoint.get(name, 0.0) + probability
        chosen = known.choose(probabilities, config.stop_threshold)
        self._walk = known, chosen
        if chosen.action:
            return Decision(known.walk_to(chosen), False, by_viewpoint)
        self._memory = None
        return Decision(known.walk_to(chosen), True, by_viewpoint, known.object_ids[chosen.route])


def _numbers(value: Any, shape: tuple[int, ...], name: str, dtype: type = np.float64) -> np.ndarray:
    try:
        array = np.asarray(value.detach().cpu().double() if torch.is_tensor(value) else value, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be numbers of shape {shape}.") from error
    if array.shape != shape:
        raise ValueError(f"{name} has the shape {array.shape}; this agent takes {shape}.")
    if not (np.abs(array) <= np.finfo(dtype).max).all():
        raise ValueError(f"{name} holds values that are not finite, or too large.")
    return array.astype(dtype)


def _observation(config: Any, viewpoint: str, position: Any, views: Any, neighbours: Any, objects: Any) -> Observation:
    if not isinstance(neighbours, Mapping) or viewpoint in neighbours:
        raise ValueError("neighbours must map each other viewpoint that one step reaches to its position.")
    positions = {
        name: _numbers(at, (3,), f"The position of {name!r}")
        for name, at in {viewpoint: position, **neighbours}.items()
    }
    # Feature files hold float16, and the agent learned from those.
    features = _numbers(views, (len(PANORAMA_HEADINGS), config.feature_size), "views", np.float16)
    panorama = Views(features, PANORAMA_HEADINGS, PANORAMA_ELEVATIONS, np.tile(WHOLE_IMAGE, (len(features), 1)))
    if (objects is not None) != bool(config.object_feature_size):
        need = "picks an object. Give objects=, or {} where none is visible" if objects is None else "takes no objects"
        raise ValueError(f"This agent {need}.")
    return Observation.of(
        positions, panorama, None if objects is None else _objects(objects, config.object_feature_size)
    )


def _check_frame(viewpoint: str, steps: np.ndarray) -> None:
    """Refuse `steps` (1 + D, 3) to the neighbours that cannot be metres with z up."""
    expected = "Navigator takes positions in metres, with x and y along the floor and z up."
    unless = "If they are so already, as in a lift or outdoors, set navigator.check_frame = False."
    if (longest := np.linalg.norm(steps, axis=1).max()) > LONGEST_STEP:
        raise ValueError(
            f"A neighbour of {viewpoint!r} is {longest:.0f} m away, and one step is at most {LONGEST_STEP:.0f} m. "
            f"{expected} Divide centimetres by 100. {unless}"
        )
    dx, dy, dz = np.abs(steps).T
    overhead = (np.arctan2(dz, np.hypot(dx, dy)) > STEEPEST) & (dz > 0.2)
    if overhead.any() and dy.max() < FLAT_SHARE * dz.max():
        raise ValueError(
            f"The neighbours of {viewpoint!r} share its y and lie above or below it, so y seems to point up. "
            f"{expected} From Habitat's frame, give (x, -z, y). {unless}"
        )


def _objects(objects: Any, width: int) -> Views:
    fields = {"features": (width, np.float16), "direction": (2, np.float32), "size": (2, np.float32)}
    if not isinstance(objects, Mapping) or not all(
        isinstance(found, Mapping) and fields.keys() <= found.keys() for found in objects.values()
    ):
        raise ValueError(f"objects must map each id to a dict with {', '.join(fields)}.")
    features, directions, sizes = (
        np.array(
            [_numbers(found[key], (size,), f"{key} of object {name!r}", dtype) for name, found in objects.items()],
            dtype,
        ).reshape(-1, size)
        for key, (size, dtype) in fields.items()
    )
    half = sizes / (640, 480) / 2
    return Views(features, directions[:, 0], directions[:, 1], np.hstack([0.5 - half, 0.5 + half]), tuple(objects))


def _check_place(known: Map, chosen: Option, observation: Observation) -> None:
    viewpoint = observation.viewpoints[0]
    if viewpoint != chosen.viewpoint:
        raise ValueError(
            f"The last route ends at viewpoint {chosen.viewpoint!r}, not at {viewpoint!r}. Step there, or call reset."
        )
    seen = chosen.route.observation
    moved = math.dist(seen.positions[seen.viewpoints.index(viewpoint)], observation.positions[0])
    if moved > POSITION_TOLERANCE:
        raise ValueError(
            f"Viewpoint {viewpoint!r} is {moved:.1f} m from where it was seen. Give all positions in one fixed frame."
        )
