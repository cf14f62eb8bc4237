"""From what the user typed to episodes: discovery, the choice of keys, grouping, presets and resampling."""
