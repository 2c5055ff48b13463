"""What two or more of director, envoy and client need."""
