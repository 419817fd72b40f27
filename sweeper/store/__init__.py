"""What a workspace holds: the ledger, weights and each sweep's folder."""
