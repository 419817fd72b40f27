"""Running a plan: the ledger, the search, Ray Tune and job submission."""
