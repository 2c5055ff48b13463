access:
  stream:
  - alice
params: {}
template: descriptors.Counting
workers: 0
