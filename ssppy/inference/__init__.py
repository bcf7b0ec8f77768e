"""Estimates with their covariances, and tests."""
