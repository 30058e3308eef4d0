"""Vector Networks: sparse sums of rank-1 atoms, learnt without backpropagation."""
