name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  build:
    strategy:
      matrix:
        include:
          # An older system's C library lets the program run on more of them.
          - { os: ubuntu-22.04, name: x86_64-linux, program: flyball }
          - { os: macos-15, name: aarch64-macos, program: flyball }
          - { os: windows-2025, name: x86_64-windows, program: flyball.exe }
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: rustup toolchain install 1.95.0 --profile minimal && rustup default 1.95.0
      - run: cargo build --release --locked
      - name: Try the program, and pack it
        env:
          PROGRAM: ${{ matrix.program }}
          NAME: ${{ matrix.name }}
        run: |
          cp "target/release/$PROGRAM" .
          "./$PROGRAM" demo
          tar -czf "flyball-$NAME.tar.gz" "$PROGRAM" LICENSE-MIT LICENSE-APACHE
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.name }}
          path: flyball-*.tar.gz

  draft:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - name: Make a draft of the release
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          sha256sum -- flyball-*.tar.gz >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --draft flyball-*.tar.gz SHA256SUMS
