"""Where a backend written against 0.1.0 finds the helpers that it builds with."""
