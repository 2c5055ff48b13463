template: market_shard.MarketShard
params:
  data_folder: data
  rank_worldsize: 1,2
