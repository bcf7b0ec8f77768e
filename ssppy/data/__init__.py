"""Sources of rows, and the fold that all work on the full data goes through."""
