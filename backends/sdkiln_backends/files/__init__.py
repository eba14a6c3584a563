"""Steps that only move bytes: download, hash, copy."""
