description: Up to 3 parameters a value, stopping at 120 dB. 16-bit sound comes back exactly.
margin: 4
model: {depth: 1, readout_scale: 2}
solver:
  damping: 1e-3
  scales: {first: 5}
cases:
  - when: {model: spder}
    set: {model: {wave: arctan}}
