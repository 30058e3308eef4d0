description: At most one parameter for 8 values, for 40 steps.
base: image/default
params_per_value: 0.125
target_psnr: null
model: siren  # on so tight a budget, it is ahead of LRNN
cases:
  - when: {single: false}
    set: {solver: {damping: 0.7, scales: {first: 1}}}
