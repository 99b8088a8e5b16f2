# A tag such as v0.2.0 makes the packages, tries them, and drafts a release with them.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: write

jobs:
  packages:
    # Packages run on the system that builds them, and on later ones.
    runs-on: ubuntu-22.04
    timeout-minutes: 180
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      # The build bundles the web app.
      - uses: actions/setup-node@v4
        with:
          node-version: 20
      - run: make dist
      - name: Check that the tag is the version
        run: test -e "dist/rewarm_${GITHUB_REF_NAME#v}_amd64.deb"
      - name: Try the package on this system
        run: |
          sudo apt-get install --yes ./dist/*.deb
          rewarm --engine qemu doctor --vm
      - run: gh release create "$GITHUB_REF_NAME" --draft --verify-tag --notes-file CHANGELOG.md dist/*
        env:
          GH_TOKEN: ${{ github.token }}
