"""From episodes to domains and their rows: checks, duplicates, splits and cameras."""
