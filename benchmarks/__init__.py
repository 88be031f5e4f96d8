"""The model zoo, the peers and the suites."""
