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
    # More than the steps' own limits together, so that the upload is always reached.
    timeout-minutes: 120
    defaults:
      run:
        # Named, it runs with pipefail, so `tee` hides no failure.
        shell: bash
    steps:
      - uses: actions/checkout@v5
        timeout-minutes: 5
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
        timeout-minutes: 5
        with:
          init-shell: none
      - name: Install Rust
        timeout-minutes: 5
        run: rustup toolchain install stable --profile default && rustup default stable
      - name: Install the probed tools
        timeout-minutes: 20
        run: |
          mkdir results
          .ci/install-tools 2>&1 | tee results/install-tools.log

      # Ubuntu keeps unprivileged user namespaces from programs that have no AppArmor profile.
      - name: Allow user namespaces
        if: runner.os == 'Linux'
        timeout-minutes: 1
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - name: Build
        id: build
        timeout-minutes: 10
        run: cargo build --locked

      # Before the tests, so that nothing they do can cost the table.
      - name: Measure
        timeout-minutes: 15
        run: |
          export PATH="$PWD/.tools/bin:$PATH"
          status=0
          target/debug/sbgen doctor >results/doctor.txt || status=1
          target/debug/sbgen measure --format json >results/measure.json || status=1
          target/debug/sbgen measure --format markdown >results/measure.md || status=1
          cat results/measure.md >>"$GITHUB_STEP_SUMMARY"
          exit "$status"

      - name: Run every check
        if: ${{ !cancelled() && steps.build.outcome == 'success' && runner.os == 'Linux' }}
        timeout-minutes: 45
        run: .ci/run 2>&1 | tee results/tests.log
      - name: Run the tests and the live tier
        if: ${{ !cancelled() && steps.build.outcome == 'success' && runner.os == 'macOS' }}
        timeout-minutes: 45
        run: cargo test --locked --features live --no-fail-fast 2>&1 | tee results/tests.log

      - uses: actions/upload-artifact@v5
        if: always()
        timeout-minutes: 5
        with:
          name: measure-${{ matrix.os }}
          path: results/
