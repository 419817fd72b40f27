"""Execution turns a `TrialSpec` into a `TrialResult`, inline or on Ray Tune."""
