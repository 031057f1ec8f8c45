# `precision: auto` against float32, on the same seeds. `python benchmarks/precision.py` trains and compares them.
# These sizes suit a CPU. On a card, add for example:
#   datasets.PACS.model=resnet50 datasets.PACS.image_size=224 datasets.PACS.batch_size=32 datasets.PACS.max_steps=1500
name: precision
seeds: [0, 1, 2]
select: null
defaults:
  precision: {grid_search: [float32, auto]}
  eval_every: 1000
  keep_state: false

datasets:
  PACS:
    test_envs: [sketch]
    image_size: 64
    model: resnet18
    augment: true
    lr: 5e-5
    batch_size: 16
    max_steps: 80
  RotatedMNIST:
    train_envs: [15, 45, 75]
    test_envs: [60]
    model: {use: mnist_cnn, width: 16}
    batch_size: 32
    max_steps: 400
  OfficeCaltech10:
    test_envs: [caltech]
    image_size: 112
    model: {use: timm, name: vit_small_patch14_dinov2.lvd142m, img_size: 112, frozen: true, head: {use: mlp, depth: 1}}
    augment: false
    batch_size: 32
    max_steps: 300

algorithms:
  ERM: {}
  IRMv1: {}
  CORAL: {}
