# Known faults in the dependencies. They appear without a commit, so this also runs every week.
name: Advisories

on:
  pull_request:
    paths: [Cargo.lock, deny.toml]
  schedule:
    - cron: "17 5 * * 1"
  workflow_call:

permissions:
  contents: read

jobs:
  advisories:
    runs-on: ubuntu-24.04
    container: rust:1.95.0-bookworm
    steps:
      - uses: actions/checkout@v6
        with: {persist-credentials: false}
      - run: make advisories
