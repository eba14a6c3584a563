"""The This machine page, and what the other pages know of the machine."""
