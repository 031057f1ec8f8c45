# The experiment of table1.yaml in miniature: real digits that need no download, and under a minute.
name: quickstart
seeds: [0, 1, 2]

datasets:
  RotatedDigits:
    train_envs: [0, 15, 30, 45, 60]
    test_envs: [75]
    model: mlp
    lr: 1e-3
    batch_size: 32                  # per environment
    max_steps: 1500
    eval_every: 10
    stop: {metric: ood_test/acc, above: 0.65, every: 5, record_at: [0.4, 0.5, 0.6]}
    resources: {gpu: 0.25, cpu: 1}

algorithms:
  ERM: {}
  IRMv1: {penalty_weight: 1}
