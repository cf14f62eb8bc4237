"""One module for each trainer that `mix export` serves."""
