"""The envoy: shard loading, the data service, the access policy, workers and readers."""
