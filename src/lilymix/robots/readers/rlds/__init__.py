"""RLDS, as TFDS stores it."""
