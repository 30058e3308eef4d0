description: At most 1 parameter a value, stopping at 30 dB SNR. The default above 5 million values.
params_per_value: 1
target_psnr: null
target_snr: 30
