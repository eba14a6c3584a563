"""Makes an export: the plan, its preflight and estimates, the export job and the cache."""
