"""Newton's method, least squares and the quantile programme, on a sample or on all rows."""
