"""Fitting the three posteriors together, and choosing among them."""
