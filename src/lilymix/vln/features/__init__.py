"""View and object features: extracting, reading and storing them."""
