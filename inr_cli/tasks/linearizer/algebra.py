from inr_cli.apps.linearizer.algebra import InducedSpace

__all__ = ["InducedSpace"]
