description: One layer of 128 atoms, 8 of them active in a training row.
