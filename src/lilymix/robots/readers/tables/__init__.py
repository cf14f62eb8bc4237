"""Parquet, Arrow, CSV and JSON tables."""
