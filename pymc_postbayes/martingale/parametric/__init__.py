"""The predictives that draw from a PyMC model."""
