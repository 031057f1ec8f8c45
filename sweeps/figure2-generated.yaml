# The shift study on shifts generated from MNIST's test digits, at three severities, and on the real
# USPS digits. These are look-alikes of the published sets, which figure2.yaml uses.
name: figure2-generated
seeds: [0, 1, 2]

defaults:
  precision: float32

datasets:
  MNISTShifts:
    train_envs: [mnist]
    test_envs: [mnist-test, rotations, usps, gen-plain, gen-all, gen-all@0.5, gen-all@0.25]
    lr: 5e-4
    batch_size: 128
    valid_fraction: 0.1
    resources: {gpu: 0.25, cpu: 1}

# The paper names only ResNet-18. The other two networks, and how long each trains, are our choice.
algorithms:
  MLP: {use: ERM, model: {use: mlp, width: 512}, max_steps: 6000, eval_every: 1000}
  LeNet: {use: ERM, model: lenet, max_steps: 6000, eval_every: 1000}
  ResNet-18: {use: ERM, model: {use: resnet18, pretrained: false}, max_steps: 1500, eval_every: 500}
