"""What the app and its workers say to each other. Standard library only, Python 3.10 and later."""
