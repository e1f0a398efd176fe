"""A batch at work: in the queue, submitting its attempts and recording how they end. No Prefect here."""
