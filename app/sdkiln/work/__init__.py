"""What each kind of job does, inside the detached runner."""
