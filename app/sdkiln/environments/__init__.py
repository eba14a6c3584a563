"""The Python environments that backends run in: finding, making, recording and comparing them."""
