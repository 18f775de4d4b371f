name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, macos-15, macos-26]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - name: Install Rust
        run: rustup toolchain install stable --profile default && rustup default stable
      - name: Install the probed tools
        id: tools
        run: .ci/install-tools

      # Ubuntu keeps unprivileged user namespaces from programs that have no AppArmor profile.
      - name: Allow user namespaces
        if: runner.os == 'Linux'
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - name: Run every check
        if: runner.os == 'Linux'
        run: .ci/run
      - name: Run the tests and the live tier
        if: runner.os == 'macOS'
        run: cargo test --locked --features live --no-fail-fast

      # The table says most when a test has failed, so it is made in either case.
      - name: Measure
        if: ${{ !cancelled() && steps.tools.outcome == 'success' }}
        run: |
          cargo build --locked
          mkdir results
          export PATH="$PWD/.tools/bin:$PATH"
          status=0
          target/debug/sbgen doctor >results/doctor.txt || status=1
          target/debug/sbgen measure --format json >results/measure.json || status=1
          target/debug/sbgen measure --format markdown >results/measure.md || status=1
          cat results/measure.md >>"$GITHUB_STEP_SUMMARY"
          exit "$status"
      - uses: actions/upload-artifact@v5
        if: ${{ !cancelled() && steps.tools.outcome == 'success' }}
        with:
          name: measure-${{ matrix.os }}
          path: results/
