"""The New export page: model, sizes, target, and one button."""
