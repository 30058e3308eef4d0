description: Up to 3 parameters a value, stopping at 120 dB. Integers of up to 16 bits come back exactly.
params_per_value: 3
target_psnr: 120
