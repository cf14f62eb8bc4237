"""The final policy's examples: a mixture, with the target task's dataset beside it when co-training."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from lilymix.fingerprints import digest
from lilymix.imitation.data.encoding import as_config
from lilymix.imitation.data.steps import RobotSteps


class ConcatSteps(torch.utils.data.Dataset):
    """The steps of several robot datasets end to end, padded to common widths, with their domains numbered on."""

    def __init__(self, parts: Sequence[RobotSteps]) -> None:
        self.parts = list(parts)
        self.names = [name for part in parts for name in part.names]
        self.records = [record for part in parts for record in part.records]
        self.action_width = max(part.actions.shape[1] for part in parts)
        self.state_width = max(part.states.shape[1] for part in parts)
        self._first_rows = np.cumsum([0, *map(len, parts)])
        self._first_domains = np.cumsum([0, *(len(part.names) for part in parts)])

    @property
    def domains(self) -> np.ndarray:
        """(N,) each example's domain."""
        return np.concatenate([part.domains + self._first_domains[index] for index, part in enumerate(self.parts)])

    def __len__(self) -> int:
        return int(self._first_rows[-1])

    def __getitem__(self, index: int) -> dict[str, torch.Tensor]:
        return {name: values[0] for name, values in self.__getitems__([index]).items()}

    def __getitems__(self, indices: Sequence[int] | np.ndarray) -> dict[str, torch.Tensor]:
        if len(self.parts) == 1:
            return self.parts[0].__getitems__(indices)
        rows = np.asarray(indices)
        owners = np.searchsorted(self._first_rows, rows, side="right") - 1
        widths = {"actions": self.action_width, "state": self.state_width}
        batch: dict[str, torch.Tensor] = {}
        for index, part in enumerate(self.parts):
            places = np.flatnonzero(owners == index)
            # A part with no row here still gives one, as it may be the only one with a state or a camera.
            wanted = part.rows[rows[places] - self._first_rows[index]] if len(places) else np.zeros(1, np.int64)
            read = part.select(wanted).__getitems__(np.arange(len(wanted)))
            read["domain_ids"] = read["domain_ids"] + int(self._first_domains[index])
            for key, values in read.items():
                if key in widths:
                    values = torch.nn.functional.pad(values, (0, widths[key] - values.shape[-1]))
                batch.setdefault(key, values.new_zeros(len(rows), *values.shape[1:]))[places] = values[: len(places)]
        return batch

    def encoding(self) -> dict[str, Any]:
        """The `DiffusionPolicyConfig` fields that describe the domains and their units."""
        methods = [part.dataset.normalization for part in self.parts for _ in part.records]
        actions = [record.action_statistics for record in self.records]
        states = [record.state_statistics for record in self.records]
        units = [digest(a.to_dict(), s.to_dict(), m) for a, s, m in zip(actions, states, methods, strict=True)]
        robots = list(dict.fromkeys(units))

        def padded(values: np.ndarray) -> list[float]:
            return np.pad(values, (0, self.action_width - len(values))).tolist()

        return {
            "domains": self.names,
            "robots": [robots.index(unit) for unit in units],
            "has_camera": [record.primary_camera is not None for record in self.records],
            "action_width": self.action_width,
            "action_widths": [record.action_width for record in self.records],
            "action_minimum": [padded(statistics.minimum) for statistics in actions],
            "action_maximum": [padded(statistics.maximum) for statistics in actions],
            "action_statistics": as_config(
                [each.affine(method, self.action_width) for each, method in zip(actions, methods, strict=True)]
            ),
            "state_width": self.state_width,
            "state_widths": [record.state_width if self.state_width else 0 for record in self.records],
            "state_statistics": (
                as_config([each.affine("gaussian", self.state_width) for each in states]) if self.state_width else None
            ),
        }
