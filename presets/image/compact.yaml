description: 0.5 parameters a value, for 30 steps.
params_per_value: 0.5
steps: 30
target_psnr: null
