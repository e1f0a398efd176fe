"""Runs Ray's nodes, each as a line of standard input asks, and answers each with a line of JSON."""

import json
import sys

from ray.cluster_utils import Cluster

cluster = Cluster()
for line in sys.stdin:
    node = cluster.add_node(**json.loads(line))
    raylet = node.all_processes["raylet"][0].process.pid
    print("started", json.dumps({"raylet": raylet, "dashboard": cluster.webui_url}), flush=True)
