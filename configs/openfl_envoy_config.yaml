# OpenFL's form, from version 1.3 on. Only `access` is new.
# legation envoy start -n oslo -ec openfl_envoy_config.yaml

params:                      # the envoy's own
  cuda_devices: []
  install_requirements: true # ignored: nothing is ever installed at a site
optional_plugin_components: {}

shard_descriptor:
  template: legation.DummyShardDescriptor
  params:
    sample_shape: ['28', '28']
    size: 500

access:
  stream: [alice]
