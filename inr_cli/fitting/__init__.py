"""From a budget and terms to a fitted field: its plan, its initial weights and its solver."""
