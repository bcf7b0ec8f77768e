"""The `ssp_*` ports: a pilot, a draw by its scores, and one fit on both."""
