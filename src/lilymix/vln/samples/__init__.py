"""Pre-training examples, their negatives, masking and batches."""
