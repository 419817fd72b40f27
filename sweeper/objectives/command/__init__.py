"""A program as the objective."""
