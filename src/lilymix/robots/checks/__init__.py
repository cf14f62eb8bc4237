"""One module for each fault that an episode can have. Each compares it with episodes of the same robot and task."""
