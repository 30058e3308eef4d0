description: One layer of sines, whose read-out has a smoothness prior chosen on held-out rows.
model: {name: siren, depth: 1, skew: 0.6}
