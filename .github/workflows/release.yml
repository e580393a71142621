# A tag vX.Y.Z makes a draft release. Run by hand, it only leaves the files as an artifact.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

env:
  RUSTUP_TOOLCHAIN: 1.95.0

jobs:
  advisories:
    uses: ./.github/workflows/advisories.yml

  linux:
    strategy:
      matrix:
        include:
          - {arch: amd64, runner: ubuntu-24.04}
          - {arch: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    # The image sets the oldest glibc that `sealift` runs on, and the paths that end up in the programs.
    container: rust:1.95.0-bookworm
    steps:
      - uses: actions/checkout@v6
        with: {persist-credentials: false}
      - run: make build
      - name: Verify a bundle with both programs
        working-directory: installer/tests/frozen/format-1
        run: |
          for program in sealift sealift-node; do
            "$GITHUB_WORKSPACE/target/release/$program" verify sample.sealift --trust etc/sealift/trusted/*.pub
          done
      - uses: actions/upload-artifact@v7
        with:
          name: linux-${{ matrix.arch }}
          path: |
            target/release/sealift
            target/release/sealift-node
          if-no-files-found: error

  macos:
    strategy:
      matrix:
        target: [aarch64-apple-darwin, x86_64-apple-darwin]
    runs-on: macos-15
    env:
      TARGET: ${{ matrix.target }}
    steps:
      - uses: actions/checkout@v6
        with: {persist-credentials: false}
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --target "$TARGET"
      - run: cargo build --release --locked -p sealift --target "$TARGET"
      - uses: actions/upload-artifact@v7
        with:
          name: ${{ matrix.target }}
          path: target/${{ matrix.target }}/release/sealift
          if-no-files-found: error

  pack:
    needs: [linux, macos]
    runs-on: ubuntu-24.04
    container: rust:1.95.0-bookworm
    steps:
      - uses: actions/checkout@v6
        with: {persist-credentials: false}
      - uses: actions/download-artifact@v8
        with: {path: built}
      - name: Pack each sealift with both installers
        run: |
          git config --global --add safe.directory "$PWD"
          for directory in built/*; do
            for arch in amd64 arm64; do
              cp "built/linux-$arch/sealift-node" "$directory/sealift-node-linux-$arch"
            done
            make dist SEALIFT_BIN="$directory"
          done
      - uses: actions/upload-artifact@v7
        with:
          name: release
          path: target/dist
          if-no-files-found: error

  publish:
    if: github.ref_type == 'tag'
    needs: [advisories, pack]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v8
        with: {name: release}
      - name: Check that the tag is the version in Cargo.toml
        run: ls "sealift-${GITHUB_REF_NAME#v}-linux-amd64.tar.gz"
      - run: gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --draft --generate-notes ./*
        env:
          GH_TOKEN: ${{ github.token }}
