"""What was observed, and what is believed. A fit minimises the sum of its terms."""
