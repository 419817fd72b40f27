"""Statistics as pure functions: arrays of scores go in, and intervals and verdicts come out."""
