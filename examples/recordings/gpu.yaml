target: aws
region: us-east-1
worker_gpu_type: l4
n_workers: 2
read_buckets: [my-recordings]
max_cost: 5
