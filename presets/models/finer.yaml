image:
  single: {model: {bandwidth: 0.4}, solver: {scales: {first: 0.4}}}
audio:
  single: {model: {bandwidth: 0.4}}
ct:
  single: {model: {bandwidth: 0.5}}
