# Table 1 of Yoshida, Tada and Naganuma. A run stops when its accuracy on the test environment first
# passes a threshold, so that calibration is compared at like accuracy.
name: table1
seeds: [0, 1, 2]
defaults:
  optimizer: adam
  precision: float32
  resources: {gpu: 0.25, cpu: 1}

datasets:
  RotatedMNIST:
    train_envs: [0, 15, 30, 45, 60]
    test_envs: [75]
    model: mnist_cnn
    lr: 1e-3
    batch_size: 64                  # per environment
    max_steps: 5000
    eval_every: 100
    stop: {metric: ood_test/acc, above: 0.94, every: 100}
  PACS:
    train_envs: [art_painting, cartoon, photo]
    test_envs: [sketch]
    model: {use: resnet18, pretrained: true, freeze_bn: true}
    augment: true
    lr: 5e-5
    batch_size: 32
    max_steps: 1500
    eval_every: 50
    eval_sample: 256
    stop: {metric: ood_test/acc, above: 0.70, every: 25}

algorithms:
  ERM: {}
  # Larger weights wreck minibatch training; penalty-weight.yaml tries them.
  IRMv1: {penalty_weight: 1, warmup_steps: 0, estimator: split}

published:
  source: Yoshida et al.
  values:                           # [mean, spread] in percent
    RotatedMNIST:
      ERM:
        id_train/acc: [99.0, 0.2]
        id_valid/acc: [98.2, 0.2]
        ood_test/acc: [94.5, 0.4]
        id_train/ece: [1.49, 0.32]
        id_valid/ece: [2.00, 0.25]
        ood_test/ece: [1.99, 0.359]
      IRMv1:
        id_train/acc: [98.8, 0.1]
        id_valid/acc: [98.1, 0.2]
        ood_test/acc: [94.4, 0.4]
        id_train/ece: [1.64, 0.13]
        id_valid/ece: [2.15, 0.13]
        ood_test/ece: [1.93, 0.44]
    PACS:
      ERM:
        id_train/acc: [95.7, 0.1]
        id_valid/acc: [93.2, 0.2]
        ood_test/acc: [72.0, 0.3]
        id_train/ece: [5.16, 1.23]
        id_valid/ece: [5.92, 1.02]
        ood_test/ece: [12.4, 2.00]
      IRMv1:
        id_train/acc: [94.2, 0.2]
        id_valid/acc: [92.2, 0.1]
        ood_test/acc: [71.3, 0.1]
        id_train/ece: [6.13, 1.25]
        id_valid/ece: [6.90, 0.59]
        ood_test/ece: [10.8, 0.39]
