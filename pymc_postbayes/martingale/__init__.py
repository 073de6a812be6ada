"""Martingale posteriors by predictive resampling."""
