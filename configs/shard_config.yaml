# legation envoy start -n oslo -sc shard_config.yaml

# The descriptor's class, imported from this file's folder or the environment.
template: legation.DummyShardDescriptor

# The descriptor's arguments. Relative paths start at this file's folder.
params:
  sample_shape: [28, 28]
  target_shape: []
  size: 500

# Loader processes, for a costly __getitem__. With 0 there is one.
workers: 0

# User names, or "*" for every enrolled user. All default to nobody.
access:
  stream: [alice] # may pull raw samples off this site
  run: []         # may run code here without review
  errors: []      # may read tasks' messages and output

# Tasks run in a sandbox, which needs bubblewrap. They see none of this site's files but those exposed.
sandbox:
  expose: []
  memory_gb: 16
