"""From scores to probabilities to draws."""
