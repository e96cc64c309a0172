"""The pipeline that spends a budget: its ledger, its arms and its open decisions."""
