"""The code that workers run, and each backend's description, which is light to import. Never imports `sdkiln`."""
