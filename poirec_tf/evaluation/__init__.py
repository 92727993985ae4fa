"""Top-K metrics of whatever answers the `search` signature."""
