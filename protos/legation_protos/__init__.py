"""The wire protocol. `make protos` regenerates the stubs."""
