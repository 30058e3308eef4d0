"""Models that are not fields. Each app owns its fit and the logic of its commands."""
