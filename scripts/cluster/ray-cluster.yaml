# ray up scripts/cluster/ray-cluster.yaml
# ray dashboard scripts/cluster/ray-cluster.yaml     # forwards the Jobs API to 127.0.0.1:8265
# sweeper submit --address http://127.0.0.1:8265 ablation=heads preset=paper
# Push the Dockerfile's image to a registry that the nodes can reach, and name it below.
cluster_name: sweeper
max_workers: 4
idle_timeout_minutes: 10
provider: {type: aws, region: us-west-2}
auth: {ssh_user: ubuntu}
docker:
  image: sweeper:0.1.0
  container_name: sweeper
  run_options: ["--volume /home/ubuntu/sweeps:/root/sweeps"] # results outlive the container
available_node_types:
  head:
    resources: {CPU: 0} # the head runs the driver and no trials
    node_config: {InstanceType: m6i.xlarge}
  gpu:
    min_workers: 0
    max_workers: 4
    resources: {CPU: 48, GPU: 4}
    node_config: {InstanceType: g5.12xlarge}
head_node_type: head
setup_commands: []
head_setup_commands: [pip install boto3]
head_start_ray_commands:
  - ray start --head --port=6379 --autoscaling-config=~/ray_bootstrap_config.yaml --disable-usage-stats
worker_start_ray_commands:
  - ray start --address=$RAY_HEAD_IP:6379
