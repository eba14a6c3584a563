"""What a user can start. The command line and the window both come through here.

Each function refuses with KilnError before anything starts, or leaves a job under way.
"""
