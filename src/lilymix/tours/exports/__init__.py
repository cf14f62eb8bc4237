"""The steps of `tours export`: next actions, frames, and each format."""
