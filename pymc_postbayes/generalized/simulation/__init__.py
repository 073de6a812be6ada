"""Losses of models that can only be simulated."""
