"""What an installed SD Kiln starts with: it makes the environment on first run. Python 3.8, standard library only."""
