"""Writing a mixture as one LeRobot v3.0 dataset."""
