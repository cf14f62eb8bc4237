"""The inverse action model's examples and training."""
