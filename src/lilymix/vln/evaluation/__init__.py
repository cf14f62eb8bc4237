"""Scoring predictions against annotations: from files, in memory, and as an `evaluate` metric."""
