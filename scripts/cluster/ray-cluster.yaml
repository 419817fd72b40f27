# ray up scripts/cluster/ray-cluster.yaml
# ray dashboard scripts/cluster/ray-cluster.yaml     # forwards the Jobs API to 127.0.0.1:8265
# sweeper doctor http://127.0.0.1:8265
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
  head_run_options: ["--env NVIDIA_VISIBLE_DEVICES=void"]
  worker_run_options: ["--env NVIDIA_VISIBLE_DEVICES=all"]
# ImageId is looked up in the cluster's own region: AWS's current image with Docker and the NVIDIA driver.
available_node_types:
  head:
    resources: {CPU: 0} # the head runs the driver and no trials
    node_config:
      InstanceType: m6i.xlarge
      ImageId: resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-22.04/latest/ami-id
      BlockDeviceMappings: [{DeviceName: /dev/sda1, Ebs: {VolumeSize: 200}}]
  gpu:
    min_workers: 0
    max_workers: 4
    resources: {CPU: 48, GPU: 4}
    node_config:
      InstanceType: g5.12xlarge
      ImageId: resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-22.04/latest/ami-id
      BlockDeviceMappings: [{DeviceName: /dev/sda1, Ebs: {VolumeSize: 200}}]
head_node_type: head
setup_commands: []
head_setup_commands: []
# `ray up` may run these again, so each first ends the Ray that is in this node's container.
head_start_ray_commands:
  - ray stop
  - ray start --head --port=6379 --autoscaling-config=~/ray_bootstrap_config.yaml --disable-usage-stats
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
