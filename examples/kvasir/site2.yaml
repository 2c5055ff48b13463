template: kvasir_shard.KvasirShard
params:
  data_folder: data
  rank_worldsize: 2,2
  enforce_image_hw: 96,128
