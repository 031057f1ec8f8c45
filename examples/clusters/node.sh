#!/usr/bin/env bash
# Sets up and starts a node, for cluster.yaml and ssh.yaml alike.
#   node.sh setup
#   node.sh ray start OPTION...     `ray up` looks for these words in a cluster file, and warns without them
set -euo pipefail
project=~/shiftsweep

# Even with usage statistics off, a head reports once that they are off. Send that nowhere.
export RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9
# With Ray's second autoscaler, listed machines never join.
export RAY_enable_autoscaler_v2=0
# Ray would refuse a worker whose Python differs from the head's in the patch number.
export RAY_DEFAULT_PYTHON_VERSION_MATCH_LEVEL=minor
ulimit -n "$(ulimit -Hn)" || true

case "${1:-}" in
  setup)
    [ -x "$project/.venv/bin/pip" ] || python3 -m venv "$project/.venv"
    "$project/.venv/bin/pip" install --quiet --constraint "$project/constraints.txt" --editable "$project[aws]"
    # Ray runs its commands in a login shell that reads ~/.bashrc.
    line='export PATH="$HOME/shiftsweep/.venv/bin:$PATH"'
    grep -qxF "$line" ~/.bashrc 2>/dev/null || printf '\n%s\n' "$line" >> ~/.bashrc
    ;;
  ray)
    ray stop
    "$@"
    ;;
  # Short forms, for the cluster files that have them.
  head)
    ray stop
    # On AWS, pin_image.py has written the first of these.
    config=~/ray_pinned_config.yaml
    [ -f "$config" ] || config=~/ray_bootstrap_config.yaml
    ray start --head --port=6379 --include-dashboard=false --autoscaling-config "$config" "${@:2}"
    ;;
  worker)
    ray stop
    ray start --address="$2:6379" "${@:3}"
    ;;
  *)
    echo "usage: node.sh setup | ray start OPTION..." >&2
    exit 2
    ;;
esac
