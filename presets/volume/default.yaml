description: At most one parameter for 8 values, for 20 steps.
base: image/default
params_per_value: 0.125
target_psnr: null
margin: 0.5
solver: {guide_steps: 0}
