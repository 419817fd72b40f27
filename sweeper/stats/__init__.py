"""From arrays of scores to intervals and verdicts. Pure."""
