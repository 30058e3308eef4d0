# LRNN's ablations, as one network on the cameraman at 128×128: inrfit batch benchmarks/ablations.yaml
task: image
inputs: ../samples/cameraman.png
seeds: [0, 1]
settings:
  - &same {single: true, max_side: 128, params: 20k, steps: 300}
  - {<<: *same, model.layer_norm: false}
  - {<<: *same, model.shared: true}
  - {<<: *same, model.wave: spder}
  - {<<: *same, model.wave: arctan}
  - {<<: *same, model.factors: 1}
  - {<<: *same, model.factors: 8}
