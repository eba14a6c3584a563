"""The one sampling loop, and the check of engines against PyTorch."""
