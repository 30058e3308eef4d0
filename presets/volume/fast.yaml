description: One parameter for 8 values, for 6 steps.
steps: 6
