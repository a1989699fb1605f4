"""`check --live`: the contract that every cloud must keep, run on the caller's own account."""
