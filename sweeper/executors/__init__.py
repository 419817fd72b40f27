"""From a `TrialSpec` to a `TrialResult`, inline or on Ray Tune; resources, clusters and jobs."""
