"""What a frame shows: the filters that drop it, and its room."""
