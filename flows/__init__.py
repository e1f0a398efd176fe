"""jointflow's Prefect flows. Call the top-level ones without `await`."""

from jointflow.flows.analysis import nightly_analysis
from jointflow.flows.staging import stage_datasets
from jointflow.flows.training import train_batch, train_task
from jointflow.tasks.states import BatchFailed

__all__ = ["BatchFailed", "nightly_analysis", "stage_datasets", "train_batch", "train_task"]
