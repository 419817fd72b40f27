"""Views of the ledger in other tools: MLflow runs, and a database that optuna-dashboard opens.

A launch tells the `Tracker` of each trial. The tracker queues the work and sends it to an `MlflowProcess`, where
`SweepRuns` turns it into calls of MLflow's client.
"""
