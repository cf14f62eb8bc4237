"""Pre-training data: the dataset, negatives, masking and the collator."""
