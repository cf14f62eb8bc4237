"""Finding videos, decoding them, and telling which are duplicates."""
