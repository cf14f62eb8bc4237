"""The events of a path, from a video or from a graph."""
