description: 0.5 parameters a value, fitted as well as they allow.
params_per_value: 0.5
solver: {guide_steps: 0}
