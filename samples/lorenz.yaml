description: An inverse problem. The Lorenz system's constants, 10, 28 and 8/3, from 25 observations.
variables: {t: [0, 3]}
parameters: {sigma: 1, rho: 1, beta: 1}
unknowns: [x, y, z]
equations:
  - x' = sigma*(y - x)
  - y' = x*(rho - z) - y
  - z' = x*y - beta*z
data: lorenz.csv
