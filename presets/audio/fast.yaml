description: At most 1 parameter a value, stopping at 30 dB SNR.
params_per_value: 1
target_psnr: null
target_snr: 30
