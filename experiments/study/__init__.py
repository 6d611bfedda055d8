"""What the binaries that reproduce the papers share: runs, scores, claims and pages."""
