# LRNN's ablations, as one network on the cameraman at 64×64: inrfit batch benchmarks/ablations.yaml
task: image
inputs: ../samples/cameraman.png
seeds: [0, 1]
settings:
  - &same {single: true, max_side: 64, params: 5k, steps: 300}
  - {<<: *same, model.layer_norm: false}
  - {<<: *same, model.shared: true}
  - {<<: *same, model.wave: spder}
  - {<<: *same, model.wave: arctan}
  - {<<: *same, model.factors: 1}
  - {<<: *same, model.factors: 8}
  # Without a period, steep first-layer units are no longer a gain, so a lower slope is tried too.
  - {<<: *same, model.aperiodic: tanh}
  - {<<: *same, model.aperiodic: tanh, model.bandwidth: 0.2}
  - {<<: *same, model.aperiodic: relu}
  - {<<: *same, model.aperiodic: relu, model.bandwidth: 0.2}
