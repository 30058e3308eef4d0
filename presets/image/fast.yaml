description: At most 1 parameter a value, stopping at 40 dB.
params_per_value: 1
target_psnr: 40
