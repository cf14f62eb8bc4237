"""Robot datasets as a policy reads them: steps with their history, frames and units."""
