"""Runs single stages of training on a log in memory."""

from offline.data.sharded_log import ShardedLog
from offline.execution.results import InMemory
from offline.training.base import count_items, fit_token_table
from offline.training.statistics.item_order import ItemColumns


def run_counting_stages(log, shard_count=1):
    """The items in order, their columns, their statistics and the interactions."""
    counted = count_items(ShardedLog.from_log(log, shard_count), InMemory(ItemColumns.from_items(log.catalogue)))
    return tuple(result.load_value() for result in counted[:4])


def compute_item_features(log):
    return run_counting_stages(log)[2].item_features


def build_token_table(log):
    return fit_token_table(ShardedLog.from_log(log), InMemory(ItemColumns.from_items(log.catalogue))).load_value()
