"""Tuning a generalised model again, and the methods that go beyond the sandwich."""
