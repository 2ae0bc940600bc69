name: test
on:
  push:
    branches: [main]
  workflow_dispatch:
  workflow_call:
permissions:
  contents: read
# Both jobs start a kubelet, for which the runner must be what tests/cluster/README.md asks for.
jobs:
  ci:
    runs-on: [self-hosted, linux]
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - run: .ci/run
        env:
          CORPUS: ${{ vars.CORPUS }}
  operators:
    runs-on: [self-hosted, linux]
    timeout-minutes: 150
    steps:
      - uses: actions/checkout@v4
      - run: tests/cluster/published "$RUNNER_TEMP/operators"
        env:
          GH_TOKEN: ${{ github.token }}
      - run: make e2e-operators
        env:
          OPERATOR_IMAGES: ${{ runner.temp }}/operators
