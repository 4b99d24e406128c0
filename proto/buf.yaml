version: v2
lint:
  use: [STANDARD]
  # The Open Inference Protocol's names are not ours to choose.
  ignore: [inference]
