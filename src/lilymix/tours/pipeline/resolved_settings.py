"""A build's settings with their files read and their models pinned: everything but the videos that decides a result."""

from dataclasses import asdict, dataclass
from typing import Any

from lilymix.fingerprints import digest
from lilymix.hub.locations import model_revision, public_name
from lilymix.textfiles import read_all
from lilymix.tours.encoder import EncoderWeights, locate_encoder
from lilymix.tours.labels.detector import check_detector
from lilymix.tours.labels.scenes import outdoor_classes
from lilymix.tours.labels.vocabulary import OBJECTS, PAPER_ROOMS, ROOMS, Vocabulary
from lilymix.tours.language.describer import check_describer
from lilymix.tours.pipeline import stages
from lilymix.tours.settings import NO_DETECTOR, NO_ROOM_MODEL, PAPER, TourSettings
from lilymix.tours.templates import load_templates

_MODELS = ("detector", "scene_model", "action_model", "describer")
_FILES = ("rooms", "objects", "templates", "outdoor_labels")


@dataclass(frozen=True)
class ResolvedSettings:
    settings: TourSettings
    rooms: Vocabulary
    objects: Vocabulary
    templates: tuple[str, ...]
    encoder: EncoderWeights
    room_model: EncoderWeights | None  # None if there is none, or it is the encoder
    outdoor_classes: tuple[int, ...]
    revisions: dict[str, str | None]  # by the name of the model's setting

    @classmethod
    def from_settings(cls, settings: TourSettings) -> "ResolvedSettings":
        """Read and check every input, the user's own files first, before any long work."""
        rooms, objects, templates = read_all(
            (_read_rooms, settings.rooms or None),
            (Vocabulary.from_file, settings.objects or None),
            (load_templates, settings.templates),
        )
        rooms, objects, templates = rooms or ROOMS, objects or OBJECTS, tuple(templates or ())
        models = {name: getattr(settings, name) for name in _MODELS}
        if settings.detector == NO_DETECTOR:
            del models["detector"]
        else:
            check_detector(settings.detector)
        if settings.describer:
            check_describer(settings.describer)
        outdoor = outdoor_classes(settings.scene_model, settings.outdoor_labels) if settings.scene_model else ()
        revisions: dict[str, str | None] = {name: model_revision(source) for name, source in models.items() if source}
        encoder = locate_encoder(settings.encoder)
        revisions["encoder"] = encoder.revision
        room_model = None if settings.room_model == NO_ROOM_MODEL else locate_encoder(settings.room_model)
        if room_model and room_model.revision != encoder.revision:
            revisions["room_model"] = room_model.revision
        else:
            room_model = None
        return cls(settings, rooms, objects, templates, encoder, room_model, tuple(outdoor), revisions)

    def public_settings(self) -> dict[str, Any]:
        """The settings without local paths."""
        values = asdict(self.settings) | {"encoder": self.encoder.name}
        del values["num_proc"]  # it changes no result
        values["room_model"] = self.room_model.name if self.room_model else NO_ROOM_MODEL
        return values | {name: public_name(values[name]) for name in _MODELS + _FILES if values[name]}

    def stage_inputs(self) -> dict[str, dict[str, str]]:
        """For each stage, a digest of each thing that it depends on, by the name of its setting."""
        values = asdict(self.settings) | {
            name: self.revisions.get(name) for name in (*_MODELS, "encoder", "room_model")
        }
        values |= {"rooms": self.rooms, "objects": self.objects, "outdoor_labels": self.outdoor_classes}
        sampling = ("fps", "folder_fps")
        filters = ("encoder", "detector", "person_threshold", "scene_model", "outdoor_labels", "outdoor_threshold")
        names = {
            stages.MOTION: (*sampling, "actions", "action_model", "field_of_view"),
            stages.FEATURES: (*sampling, "encoder"),
            stages.FILTERS: (*sampling, *filters),
            stages.ROOMS: ("rooms", "objects", "room_model"),
        }
        return {
            stage: {stages.CODE: str(stages.VERSIONS[stage]), **{name: digest(values[name]) for name in settings}}
            for stage, settings in names.items()
        }

    def labelling_digest(self) -> str:
        """Changes with whatever changes a video's frames. Templates, describer and seed change only its pairs."""
        return digest(self.stage_inputs())


def _read_rooms(source: str) -> Vocabulary:
    return PAPER_ROOMS if source == PAPER else Vocabulary.from_file(source)
