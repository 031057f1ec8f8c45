# A Ray cluster on AWS: a small head, and spot GPU workers that exist only while there is work.
# From the root of the checkout, with AWS credentials set and `pip install boto3`:
#
#   ray up cluster.yaml
#   python sweeps/run.py sweeps/table1.yaml --cluster cluster.yaml
#   ray down cluster.yaml        # deletes every disk, so let the command above fetch the results first
#
# Checked against Ray's and botocore's schemas, but never run on AWS. See docs/running.md.
cluster_name: shiftsweep
auth_mode: token
max_workers: 4
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2
  availability_zone: us-west-2a,us-west-2b,us-west-2c
  cache_stopped_nodes: false        # `ray down` terminates instances, and leaves no stopped ones to pay for

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}             # it only coordinates, so no trial ever falls back to its CPU
    max_workers: 0
    node_config:
      InstanceType: m6i.large
      # Ubuntu 24.04 with Python 3.12 and an NVIDIA driver. Ray's default image is too old for torch.
      ImageId: &image resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id
      BlockDeviceMappings: &disk
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 120, VolumeType: gp3, Encrypted: true, DeleteOnTermination: true}
      MetadataOptions: &metadata {HttpTokens: required}
  gpu:
    resources: {CPU: 4, GPU: 1}
    min_workers: 0
    max_workers: 4
    node_config:
      InstanceType: g5.xlarge
      ImageId: *image
      BlockDeviceMappings: *disk
      MetadataOptions: *metadata
      InstanceMarketOptions:
        MarketType: spot
        SpotOptions: {SpotInstanceType: one-time, InstanceInterruptionBehavior: terminate}

# Named one by one, so that .venv and results stay behind.
file_mounts:
  ~/shiftsweep/pyproject.toml: pyproject.toml
  ~/shiftsweep/constraints.txt: constraints.txt
  ~/shiftsweep/README.md: README.md
  ~/shiftsweep/analysis: analysis
  ~/shiftsweep/datasets: datasets
  ~/shiftsweep/sweeps: sweeps
  ~/shiftsweep/trainables: trainables
  ~/shiftsweep/examples: examples
rsync_exclude: ["**/__pycache__"]

setup_commands:
  # A new instance's own updates hold apt's lock for its first minutes.
  - sudo cloud-init status --wait || true
  # `apt-get update` does not wait for a lock, whatever its options.
  - for try in $(seq 60); do sudo apt-get update -q && break; sleep 10; done
  - sudo apt-get -o DPkg::Lock::Timeout=600 install -qy python3-venv
  - bash ~/shiftsweep/examples/clusters/node.sh setup
# Also among the setup commands, since `ray up --no-restart` runs only those.
head_setup_commands:
  - &pin python ~/shiftsweep/examples/clusters/pin_image.py ~/ray_bootstrap_config.yaml ~/ray_pinned_config.yaml
worker_setup_commands: []
head_start_ray_commands:
  - *pin
  - bash ~/shiftsweep/examples/clusters/node.sh ray start --head --port=6379 --include-dashboard=false
    --autoscaling-config ~/ray_pinned_config.yaml
worker_start_ray_commands:
  - bash ~/shiftsweep/examples/clusters/node.sh ray start --address="$RAY_HEAD_IP:6379"
