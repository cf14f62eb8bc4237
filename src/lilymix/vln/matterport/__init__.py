"""R2R and REVERIE's files: annotations, graphs, objects, views and predictions."""
