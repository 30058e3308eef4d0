description: At most 1 parameter a value, stopping at 40 dB. The default above 5 million values.
params_per_value: 1
target_psnr: 40
solver: {guide_steps: 0}
