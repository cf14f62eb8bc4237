"""Where a model's first weights come from: a preset, a stored Lily or an original checkpoint."""
