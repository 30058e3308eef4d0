description: One shared g and a matrix for each style. --style picks this preset.
recipe: style
training: {batch: 8, rate: 0.006}
