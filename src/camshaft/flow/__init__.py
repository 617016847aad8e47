"""The stages of a build in order, the accuracy ledger and the search."""
