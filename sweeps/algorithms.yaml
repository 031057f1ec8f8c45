# Every built-in algorithm on digits that need no download, to see each one run. The runs are short and nothing is
# tuned, so the table is no ranking. Options are the defaults, apart from those that do not fit so short a run.
name: algorithms
seeds: [0, 1, 2]
defaults: {batch_size: 32, max_steps: 300, resources: {gpu: 0.25, cpu: 1}}

datasets:
  RotatedDigits: {test_envs: [75]}

algorithms:
  ERM: {}
  IRMv1: {}
  IB-IRM: {}
  BIRM: {warmup_steps: 200}
  PAIR: {warmup_steps: 200}
  IRMGame: {best: id_valid/acc, eval_every: 20}  # it does not converge, so its last step means little
  V-REx: {}
  GroupDRO: {}
  EQRM: {quantile_lr: 1e-4}                      # the default rate suits a pretrained ResNet
  CORAL: {}
  MMD: {}
  DANN: {}
  CDANN: {}
  SagNet: {}
  RSC: {}
  SelfReg: {}
  MIRO: {random_start: true}                     # meant for a pretrained network, which this one is not
  MLDG: {}
  Fish: {}
  Fishr: {}
  ANDMask: {}
  MTL: {}
  ARM: {context_width: 8}                        # narrow, for speed
  Mixup: {}
  SD: {}
  LabelSmoothing: {}
  Focal: {}
  MMCE: {}
  CLOvE: {}
  JTT: {}
  DFR: {}
  CDAN: {discriminator_width: 256}               # narrow, for speed. From here on they see the test inputs too
  MCC: {}
  PseudoLabel: {}
  FixMatch: {}
