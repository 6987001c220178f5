"""The ways through the models, each a Job."""
