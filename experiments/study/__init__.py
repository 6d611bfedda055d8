"""What the binaries that reproduce the papers share: runs, their ledger, claims and pages."""
