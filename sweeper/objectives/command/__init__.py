"""An unmodified program as the objective: its command line, the files that key it, and the scores that it gives."""
