"""Which change mends it? Diagnosis, remedies, the language model, search and the critic."""
