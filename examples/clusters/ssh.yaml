# A Ray cluster on machines that you reach by SSH. Each needs rsync, and the same Python 3.x (3.11 or later) with venv.
# Fill in the addresses, the user and the key. Then, from the root of the checkout:
#
#   ray up examples/clusters/ssh.yaml
#   python sweeps/run.py sweeps/table1.yaml --cluster examples/clusters/ssh.yaml
cluster_name: shiftsweep-lab
auth_mode: token

provider:
  type: local
  head_ip: 192.0.2.10
  worker_ips: [192.0.2.11, 192.0.2.12]

auth:
  ssh_user: researcher
  ssh_private_key: ~/.ssh/shiftsweep    # `ray up` copies this key to the head, so make one just for it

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
  - bash ~/shiftsweep/examples/clusters/node.sh setup
# Add `--num-cpus 0` here to keep trials off the head.
head_start_ray_commands:
  - bash ~/shiftsweep/examples/clusters/node.sh ray start --head --port=6379 --include-dashboard=false
    --autoscaling-config ~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - bash ~/shiftsweep/examples/clusters/node.sh ray start --address="$RAY_HEAD_IP:6379"
