"""Where exports go, what lies beside their manifests, and the cache that they are built from."""
