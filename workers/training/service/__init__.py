"""The service that runs training jobs on live pipelines."""
