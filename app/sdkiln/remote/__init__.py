"""Work on the user's other machines, over the system's ssh."""
