"""Running a plan: the ledger, the search, Ray Tune and job submission.

Called, as `sweeper.run(objective, grid=..., seeds=...)`, it launches a sweep: see `sweeper.api.python.run`.
"""
