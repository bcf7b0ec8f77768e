"""Timings beside the read floor and the peers, all in one run."""
