"""Priors, and posteriors in closed form or by PyMC."""
