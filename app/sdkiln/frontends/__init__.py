"""The other programs that people draw with: where they are, and the files that they read."""
