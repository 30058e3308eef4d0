description: An idempotent model that takes any picture to the data.
recipe: projector
network: {rank: 32}
