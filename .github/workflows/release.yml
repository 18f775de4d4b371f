name: Release

on:
  push:
    tags: ["v[0-9]*"]

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  build:
    strategy:
      fail-fast: false
      matrix:
        # Each archive is built and tried on its own architecture.
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, macos-15-intel]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Install Rust
        run: rustup toolchain install stable --profile minimal && rustup default stable
      - name: Check that the tag is the package's version
        run: |
          id=$(cargo pkgid --locked)
          if [ "v${id##*[#@]}" != "$GITHUB_REF_NAME" ]; then
            echo "the tag is $GITHUB_REF_NAME, and Cargo.toml has version ${id##*[#@]}" >&2
            exit 1
          fi

      # Ubuntu keeps unprivileged user namespaces from programs that have no AppArmor profile.
      - name: Allow user namespaces
        if: runner.os == 'Linux'
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - name: Build the archive
        run: .ci/package dist
      - name: Try the archive
        run: .ci/try-package dist/*.tar.gz

      - uses: actions/upload-artifact@v5
        with:
          name: archive-${{ matrix.os }}
          path: dist/*.tar.gz
          if-no-files-found: error

  publish:
    needs: build
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v5
        with:
          pattern: archive-*
          path: dist
          merge-multiple: true
      - name: Write the checksums and the Homebrew formula
        working-directory: dist
        run: |
          sha256sum -- *.tar.gz >SHA256SUMS
          ../.ci/formula "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" "${GITHUB_REF_NAME#v}" SHA256SUMS >sbgen.rb
          ruby -c sbgen.rb
      - name: Publish
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          page=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/blob/$GITHUB_REF_NAME/docs/install.md
          gh release create "$GITHUB_REF_NAME" dist/* --repo "$GITHUB_REPOSITORY" --verify-tag \
            --title "sbgen ${GITHUB_REF_NAME#v}" --notes "See [installing and upgrading]($page)."
