# legation director start -c director.yaml
settings:
  listen_host: 127.0.0.1 # 0.0.0.0 lets other machines in
  listen_port: 50051
  # advertise: director.example.org:50051 # the address that invitations carry

  # Every site's declared shapes must fit these. Without them, sites must agree with each other.
  # A dimension is a number, -1 for any size, or a range such as 100-200.
  sample_shape: [28, 28]
  target_shape: []
