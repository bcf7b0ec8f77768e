"""`ssp_lm` and `d_optimal_design`: the rows that tell a linear model most."""
