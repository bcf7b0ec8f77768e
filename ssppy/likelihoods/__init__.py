"""Each row's log-likelihood, score and curvature. Nothing here knows about solvers or sampling."""
