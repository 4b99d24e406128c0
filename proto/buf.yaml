version: v2
lint:
  use: [STANDARD]
  # The names in these are not ours to choose.
  ignore: [grpc, inference]
