# Where IRMv1 collapses: a quarter-width network, weights from 0 to Arjovsky's, with and without warm-up.
name: penalty-weight
seeds: [0, 1, 2]
select: null                        # a column for every setting

defaults:
  precision: float32

datasets:
  RotatedMNIST:
    test_envs: [75]
    model: {use: mnist_cnn, width: 16}
    max_steps: 600
    resources: {gpu: 0.25, cpu: 1}

algorithms:
  IRMv1:
    penalty_weight: {grid_search: [0, 1, 10, 100, 91257]}
    rescale: true
  IRMv1 after warm-up:
    use: IRMv1
    warmup_steps: 190
    penalty_weight: {grid_search: [10, 100, 91257]}
    rescale: true
