"""Turns runs that were made elsewhere, in a CSV file or an MLflow experiment, into a sweep that can be reported."""
