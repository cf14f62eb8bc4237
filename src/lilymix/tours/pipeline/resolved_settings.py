"""A build's settings with their files read and their models pinned: everything but the videos that decides a result."""

from dataclasses import asdict, dataclass
from typing import Any

from lilymix.fingerprints import digest
from lilymix.hub.locations import model_revision, public_name
from lilymix.textfiles import read_all
from lilymix.tours.encoder import EncoderWeights, locate_encoder
from lilymix.tours.labels.person_detector import person_label
from lilymix.tours.labels.scenes import outdoor_classes
from lilymix.tours.labels.vocabulary import OBJECTS, ROOMS, Vocabulary
from lilymix.tours.settings import NO_DETECTOR, TourSettings
from lilymix.tours.templates import load_templates

_MODELS = ("detector", "scene_model", "action_model")
_FILES = ("rooms", "objects", "templates", "outdoor_labels")
# Raise it with any change to how frames are labelled, so that resume state from before is not mixed with new rows.
LABELLING_VERSION = 3


@dataclass(frozen=True)
class ResolvedSettings:
    settings: TourSettings
    rooms: Vocabulary
    objects: Vocabulary
    templates: tuple[str, ...]
    encoder: EncoderWeights
    outdoor_classes: tuple[int, ...]
    revisions: dict[str, str | None]  # by the name of the model's setting

    @classmethod
    def from_settings(cls, settings: TourSettings) -> "ResolvedSettings":
        """Read and check every input, the user's own files first, before any long work."""
        rooms, objects, templates = read_all(
            (Vocabulary.from_file, settings.rooms or None),
            (Vocabulary.from_file, settings.objects or None),
            (load_templates, settings.templates),
        )
        rooms, objects, templates = rooms or ROOMS, objects or OBJECTS, tuple(templates or load_templates())
        models = {name: getattr(settings, name) for name in _MODELS}
        if settings.detector == NO_DETECTOR:
            del models["detector"]
        else:
            person_label(settings.detector)
        outdoor = outdoor_classes(settings.scene_model, settings.outdoor_labels) if settings.scene_model else ()
        revisions: dict[str, str | None] = {name: model_revision(source) for name, source in models.items() if source}
        encoder = locate_encoder(settings.encoder)
        revisions["encoder"] = encoder.revision
        return cls(settings, rooms, objects, templates, encoder, tuple(outdoor), revisions)

    def public_settings(self) -> dict[str, Any]:
        """The settings without local paths."""
        values = asdict(self.settings) | {"encoder": self.encoder.name}
        return values | {name: public_name(values[name]) for name in _MODELS + _FILES if values[name]}

    def labelling_digest(self) -> str:
        """Changes with whatever changes a video's frames. Templates and the seed only change its pairs."""
        ignored = {*_MODELS, *_FILES, "seed"}
        numbers = {name: value for name, value in self.public_settings().items() if name not in ignored}
        return digest(LABELLING_VERSION, numbers, self.rooms, self.objects, self.outdoor_classes, self.revisions)
