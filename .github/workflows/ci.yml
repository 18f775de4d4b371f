name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    # Named, it runs with pipefail, so `tee` hides no failure.
    shell: bash

jobs:
  checks:
    runs-on: ubuntu-24.04
    # .ci/run needs Debian 12's packages, and its tests make namespaces and mounts.
    container:
      image: rust:1-bookworm
      options: --privileged --init
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - name: Prepare the container
        run: |
          rustup component add clippy rustfmt
          git config --global --add safe.directory '*'
          # The host keeps unprivileged user namespaces from programs that have no AppArmor profile.
          echo 0 >/proc/sys/kernel/apparmor_restrict_unprivileged_userns
      - name: Run every check
        run: .ci/run
      - name: Link for Intel Macs
        run: .ci/cross x86_64-apple-darwin

  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, macos-15, macos-26]
    runs-on: ${{ matrix.os }}
    # More than the steps' own limits together, so that the upload is always reached.
    timeout-minutes: 120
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

      - name: Run the tests and the live tier
        if: ${{ !cancelled() && steps.build.outcome == 'success' }}
        timeout-minutes: 45
        run: cargo test --locked --features live --no-fail-fast 2>&1 | tee results/tests.log

      - uses: actions/upload-artifact@v5
        if: always()
        timeout-minutes: 5
        with:
          name: measure-${{ matrix.os }}
          path: results/
