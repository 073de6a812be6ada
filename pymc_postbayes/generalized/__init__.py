"""Generalised posteriors: the observed variable, its tuning, and what builds on it."""
