"""The exports and models on this machine, and what can be done with a finished export."""
