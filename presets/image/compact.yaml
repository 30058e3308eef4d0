description: 0.5 parameters a value, for 100 steps.
params_per_value: 0.5
steps: 100
target_psnr: null
