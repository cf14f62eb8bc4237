"""The navigation metrics in a program of one's own: as an `evaluate` module, and as text."""

from collections.abc import Mapping
from typing import Any

from lilymix.textfiles import check_names
from lilymix.vln.matterport.annotations import TASKS


def load_metric(task: str, **kwargs: Any) -> Any:
    """The task's metrics as an `evaluate` module. Nothing is downloaded."""
    from lilymix.vln.evaluation.metric import NavigationMetric  # `evaluate` takes seconds to import

    check_names([task], TASKS, "task", "load_metric")
    return NavigationMetric(config_name=task, **kwargs)


def format_metrics(metrics: Mapping[str, float]) -> str:
    """A row of names above a row of values."""
    return "".join(f"{name:>8}" for name in metrics) + "\n" + "".join(f"{value:8.2f}" for value in metrics.values())
