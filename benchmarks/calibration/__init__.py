"""Simulations of coverage and error."""
