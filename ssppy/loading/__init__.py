"""Opening stored results, and the one migration of release 0.1.0's pickles."""
