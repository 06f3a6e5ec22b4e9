"""The best rule for a table of contributions."""
