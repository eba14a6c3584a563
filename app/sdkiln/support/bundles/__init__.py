"""Bundles for support: making them, masking them, reading them and comparing them."""
