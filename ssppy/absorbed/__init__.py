"""Fixed effects that are absorbed by sums over levels, as in ``y ~ x | worker + firm``."""
