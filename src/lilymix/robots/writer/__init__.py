"""The write step: episodes of any source as one LeRobot dataset. `dataset.py` shows the way through."""
