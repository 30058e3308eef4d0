description: One layer, with its atoms, sparsity and gap filling chosen on held-out entries.
