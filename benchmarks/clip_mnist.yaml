# Zero-shot CLIP on MNIST, beside open_clip's published accuracy. See docs/studies/clip-pacs.md.
name: clip-mnist
seeds: [0]

datasets:
  MNIST: {use: ./clip_mnist.py:TestDigits, test_envs: [mnist]}

algorithms:
  Zero-shot:
    use: ERM
    max_steps: 0
    model:
      use: clip
      name: ViT-B-32-quickgelu
      weights: openai
      revision: a6f597a30f7b82c51704746581f9a4e41421e878
      templates: 'a photo of the number: "{}".'

published:
  source: open_clip
  values:
    MNIST:
      Zero-shot: {ood_test/acc: 48.39}
