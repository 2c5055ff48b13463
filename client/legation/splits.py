"""Split providers hand out the positions of an epoch."""

from legation_shared.order.splits import IndexSplitProvider, ShardingSplitProvider, SplitProvider

__all__ = ["IndexSplitProvider", "ShardingSplitProvider", "SplitProvider"]
