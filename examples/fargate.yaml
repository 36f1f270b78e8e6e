# A cluster on AWS Fargate, with no machines to manage. It fits a new account's quota.
# Rehearse it with no account: make rehearse CONFIG=examples/fargate.yaml
target: fargate
region: us-east-1
n_workers: [1, 2]
worker_cpu: 2
worker_memory: 8GiB
spot_policy: spot_with_fallback
cluster_timeout: 4h
max_cost: 5
