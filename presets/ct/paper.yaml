description: One plain network of about 180k parameters on the plain measurement loss, with no prior.
# Guessed: LRNN's CT network is unknown, so it is the one for pictures, narrowed to the budget.
base: common/paper
params: 180k
ramp: false
validation: 0
views_per_step: 10000
prior: {weight: 0, non_negative: false}
model: {width: null}
cases:
  - when: {model: wire}
    set: {model: {omega: 10, spread: 1}, solver: {scales: {first: 10, second: 10, hidden: 10}}}
