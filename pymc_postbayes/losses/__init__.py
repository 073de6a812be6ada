"""Losses that can replace a likelihood, one a file."""
