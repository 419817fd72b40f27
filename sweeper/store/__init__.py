"""What a workspace holds on disk: the ledger of results, weights and checkpoints, and a folder for each sweep."""
