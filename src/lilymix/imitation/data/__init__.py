"""A robot dataset as training examples: steps, frames, encodings and held-out episodes."""
