"""The Support page: explaining logs, and making, opening and comparing bundles."""
