"""Seeded faults under load: whether an intent is lost, a token wrong, a request left hanging or anything left."""
