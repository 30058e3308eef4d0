description: Each model's published single network, optimiser and schedule. It takes hours on a CPU.
# Guessed: LRNN's audio network is unknown, so it is the one for pictures, as are the baselines'.
base: common/paper
target_psnr: null
model: {input_scale: 100}  # time runs over ±100
cases:
  - when: {model: [spder, lrnn]}
    set: {model: {wave: arctan}}
  - when: {model: spder}
    set: {solver: {rate: 5e-5}}
