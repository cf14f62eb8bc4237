"""The stages of `tours build`, from a list of videos to rows, pairs and the report."""
