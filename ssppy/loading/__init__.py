"""Opening stored results."""
