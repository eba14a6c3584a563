"""The records and requests that the app and its workers exchange. Standard library only, Python 3.10 and later."""
