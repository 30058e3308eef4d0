"""The Linearizer lives in `inr_cli.apps.linearizer`. This keeps a public import path."""
