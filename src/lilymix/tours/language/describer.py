"""Have a vision-language model word an instruction from a path's key frames and measured facts."""

from collections.abc import Callable, Sequence

import torch
import transformers
from PIL import Image

from lilymix.devices import default_device, fast_dtype
from lilymix.errors import LilymixError
from lilymix.hub.locations import load_pretrained
from lilymix.tours.hub_models import load_strict
from lilymix.tours.language.route import Enter, Event, Look, Pass, Place, Route, Stairs, Start, Stop, Turn, Walk
from lilymix.tours.language.wording import room_noun

# From one key frame for each of the route's places, and the route, to an instruction.
Describer = Callable[[Sequence[Image.Image], Route], str]

_TOKENS_PER_EVENT = 16
REQUEST = (
    "The pictures show the rooms of one walk through a building, in order. These steps were measured:\n{facts}\n"
    "Rewrite the steps as one short, natural instruction for someone who has to repeat the walk. Keep their order and "
    "name the last room. Mention no other room, object or direction. Answer with the instruction alone."
)


def list_facts(route: Route) -> str:
    """The route as numbered steps, for a prompt."""
    return "\n".join(f"{number}. {state_event(event)}." for number, event in enumerate(route.events, start=1))


def state_event(event: Event) -> str:
    """An event in the plainest words."""
    match event:
        case Start(place=place):
            return f"Start {'by' if place.is_stairs else 'in'} the {place.room}{_sights(place)}"
        case Enter(place=place):
            verb = "Enter" if event.sure and not place.is_stairs else "Go on to"
            return f"{verb} the {room_noun(place)}{_sights(place)}"
        case Look(place=place):
            return f"Look at the {room_noun(place)}{f' on your {event.side}' if event.side else ''}{_sights(place)}"
        case Turn():
            return f"Turn {'slightly ' * event.slight}{event.direction}"
        case Walk():
            return "Walk straight" if event.straight else "Walk on"
        case Stairs():
            return f"Go {event.direction} the stairs"
        case Pass():
            return f"Pass the {event.landmark} on your {event.side}"
        case Stop(landmark=str(landmark)):
            return f"Stop {'near' if event.near else 'in sight of'} the {landmark}"
    return "Stop"


def _sights(place: Place) -> str:
    return "".join(f"; see the {landmark.name}" for landmark in place.landmarks)


def check_describer(source: str) -> None:
    """Refuse a model of another kind before any video is labelled."""
    config = load_pretrained(transformers.AutoConfig, source)
    if type(config) not in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
        raise LilymixError(
            f"--describer {source} is a {config.model_type} model, which does not write text about pictures. "
            "Give an image-text-to-text chat model, such as Qwen/Qwen2.5-VL-7B-Instruct."
        )
    if not getattr(load_pretrained(transformers.AutoProcessor, source), "chat_template", None):
        raise LilymixError(f"--describer {source} has no chat template. Give a model that was tuned on instructions.")


class ModelDescriber:
    """Any image-text-to-text chat model on the Hub. It decodes greedily, so that a build can be repeated."""

    def __init__(self, source: str, device: torch.device | None = None) -> None:
        device = device or default_device()
        self._processor = load_pretrained(transformers.AutoProcessor, source)
        if hasattr(self._processor.image_processor, "do_image_splitting"):
            self._processor.image_processor.do_image_splitting = False  # it would tile a key frame up to 17 times
        self._model = load_strict(transformers.AutoModelForImageTextToText, source, device, dtype=fast_dtype(device))

    @torch.inference_mode()
    def __call__(self, images: Sequence[Image.Image], route: Route) -> str:
        content = [{"type": "image", "image": image} for image in images]
        content.append({"type": "text", "text": REQUEST.format(facts=list_facts(route))})
        inputs = self._processor.apply_chat_template(
            [{"role": "user", "content": content}],
            add_generation_prompt=True,
            tokenize=True,
            return_dict=True,
            return_tensors="pt",
        ).to(self._model.device, self._model.dtype)
        output = self._model.generate(**inputs, do_sample=False, max_new_tokens=_TOKENS_PER_EVENT * len(route.events))
        prompt_length = 0 if self._model.config.is_encoder_decoder else inputs["input_ids"].shape[1]
        return self._processor.decode(output[0, prompt_length:], skip_special_tokens=True)
