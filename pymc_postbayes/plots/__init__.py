"""Pictures of fits, on the plotting layer of ArviZ."""
