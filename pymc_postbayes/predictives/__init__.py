"""Predictives that impute the rest of a population, one a file."""
