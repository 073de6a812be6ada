"""Statistical studies too long for the tests."""
