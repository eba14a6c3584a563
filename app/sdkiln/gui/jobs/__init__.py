"""The Jobs page, and the view of one job that support bundles share."""
