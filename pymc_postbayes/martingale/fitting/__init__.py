"""The routes by which an estimator finds the minimisers of many populations."""
