# Do methods for domain generalisation help a sentiment classifier on a new kind of product? Nothing here was tuned.
# See docs/studies/amazon-reviews.md.
name: amazon-reviews
seeds: [0, 1, 2]

defaults:
  model: {use: huggingface, name: sentence-transformers/all-MiniLM-L6-v2, revision: 1110a243fdf4706b3f48f1d95db1a4f5529b4d41}
  precision: float32

datasets:
  AmazonReviews:
    test_envs: each
    model: {frozen: true, head: {use: mlp, depth: 1}}
    precision: float32
    batch_size: 32
    eval_every: 25
    best: id_valid/nll

algorithms:
  ERM: {}
  IRMv1: {}
  CORAL: {}
  GroupDRO: {}
