"""Intervals, comparisons, tables, figures and the report."""
