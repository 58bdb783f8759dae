"""A module for each feature, with its `WORKLOADS` and the `CLIENTS` that only those have."""
