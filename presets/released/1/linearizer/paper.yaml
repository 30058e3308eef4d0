description: A generator whose g and A are trained jointly by flow matching, as in the paper.
recipe: joint
network: {rank: 16, width: 16}
training: {batch: 32, jitter: 0}
