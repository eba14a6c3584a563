"""Finished exports: where they lie, whether they can run here, their check, and the library."""
