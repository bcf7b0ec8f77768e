"""Likelihoods and their solvers. Nothing here knows how rows were sampled."""
