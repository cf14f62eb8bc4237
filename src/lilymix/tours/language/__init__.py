"""What can truly be said of a path, the words for it, and the check of another writer's words."""
