"""DataFrame helpers that the readers, the writers, the pipeline and the API share."""
