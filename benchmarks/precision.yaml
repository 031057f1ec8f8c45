# `precision: auto` against float32, on the same seeds. benchmarks/precision.py reads the results.
# It is small enough for a CPU. On a card, take the full sizes:
#   --set datasets.RotatedMNIST.model=mnist_cnn --set datasets.RotatedMNIST.max_steps=5000
#   --set datasets.PACS.model=resnet50 --set datasets.PACS.image_size=224 --set datasets.PACS.max_steps=1500
name: precision
seeds: [0, 1, 2, 3, 4]
select: null
defaults:
  precision: {grid_search: [float32, auto]}
  eval_every: 1000
  keep_state: false

datasets:
  RotatedMNIST:
    test_envs: [75]
    model: {use: mnist_cnn, width: 16}
    batch_size: 32
    max_steps: 500
  PACS:
    test_envs: [sketch]
    image_size: 64
    model: resnet18
    augment: true
    lr: 5e-5
    batch_size: 16
    max_steps: 100

algorithms:
  ERM: {}
  IRMv1: {}
  CORAL: {}
