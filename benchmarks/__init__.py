"""Timings and simulations: `python -m benchmarks.speed` and `python -m benchmarks.calibration`."""
