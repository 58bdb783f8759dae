"""The status server. It reads what the views and exports read, so it lies above them."""
