"""From what the user asks for to a plan that can run, or a refusal."""
