"""What workers run, and each backend's light description. Never imports `sdkiln`."""
