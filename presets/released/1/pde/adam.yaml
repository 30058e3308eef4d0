description: Adam, as in a classic physics-informed network. Expect about three digits.
base: soap
solver: {name: adam}
