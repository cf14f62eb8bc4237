"""Agents that walk or rank paths, and their training examples."""
