"""Result objects, summaries and plots."""
