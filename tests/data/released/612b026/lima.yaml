access:
  run:
  - '*'
  stream:
  - '*'
params:
  start: 100
template: descriptors.Augmenting
workers: 0
