name: Checks
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read
jobs:
  checks:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    container: # The gate installs Debian's packages, and starts a Docker engine of its own.
      image: python:3.11-bookworm
      options: --privileged --init
      volumes: [/var/lib/docker]
    steps:
      - uses: actions/checkout@v4
      - run: .ci/run
  newest-pulumi:
    # The gate uses the oldest engine, and a bridge in place of the clouds' plugins.
    runs-on: ubuntu-latest
    timeout-minutes: 40
    strategy:
      fail-fast: false
      matrix:
        include:
          - {cloud: aws, example: aws-gpu}
          - {cloud: aws, example: fargate}
          - {cloud: gcp, example: gcp-gpu}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: pulumi/actions@v6
        with:
          pulumi-version: latest
      - run: sudo apt-get update -qq && sudo apt-get install -qq -y docker-registry
      - name: Install the newest engine and the cloud's real plugin
        env:
          CLOUD: ${{ matrix.cloud }}
        run: |
          make setup
          ln -sf "$(command -v pulumi)" .venv/bin/pulumi
          .venv/bin/uv pip install --python .venv --upgrade-package "pulumi-$CLOUD" "pulumi-$CLOUD"
          version=$(.venv/bin/python -c "import importlib.metadata as m; print(m.version('pulumi-$CLOUD'))")
          pulumi plugin install resource "$CLOUD" "$version"
      - run: make rehearse CONFIG=examples/${{ matrix.example }}.yaml
