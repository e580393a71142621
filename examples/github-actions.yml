# For a repository that holds sealift.yaml, sealift.lock and release.pub. Save it as .github/workflows/sealift.yml.
name: sealift

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "23 4 * * 1"

permissions: {}

env:
  SEALIFT_URL: ${{ vars.SEALIFT_URL }}
  SEALIFT_SHA256: ${{ vars.SEALIFT_SHA256 }}
  SEALIFT_CACHE: .sealift-cache

jobs:
  build:
    if: github.event_name != 'schedule'
    runs-on: ubuntu-24.04
    permissions:
      contents: read
      packages: write
    steps:
      - uses: actions/checkout@v6
        with: {persist-credentials: false}
      - &install
        name: Install sealift
        run: |
          curl -fsSL --retry 3 -o "$RUNNER_TEMP/sealift.tar.gz" "$SEALIFT_URL"
          echo "$SEALIFT_SHA256  $RUNNER_TEMP/sealift.tar.gz" | sha256sum -c
          tar -xzf "$RUNNER_TEMP/sealift.tar.gz" -C "$RUNNER_TEMP" --strip-components 1
          echo "$RUNNER_TEMP/bin" >> "$GITHUB_PATH"
      # sealift evicts nothing, so each lock begins a cache of its own.
      - uses: actions/cache@v5
        with:
          path: .sealift-cache
          key: sealift-${{ hashFiles('sealift.lock') }}
      - name: Check that the change builds
        if: github.event_name == 'pull_request'
        run: sealift build --locked --unsigned -o bundle.sealift
      - name: Build and sign
        if: github.event_name == 'push'
        run: sealift build --locked --key-env SEALIFT_KEY -o bundle.sealift
        env:
          SEALIFT_KEY: ${{ secrets.SEALIFT_KEY }}
          SEALIFT_PASSPHRASE: ${{ secrets.SEALIFT_PASSPHRASE }}
      - name: Push the bundle
        if: github.event_name == 'push'
        run: |
          echo "$TOKEN" | docker login "$REGISTRY" --username "$GITHUB_ACTOR" --password-stdin
          sealift push bundle.sealift "$REGISTRY/${GITHUB_REPOSITORY,,}" --trust release.pub
        env:
          REGISTRY: ghcr.io
          TOKEN: ${{ github.token }}

  update:
    if: github.event_name == 'schedule'
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      pull-requests: write
    steps:
      - uses: actions/checkout@v6
      - *install
      - name: Open a pull request if a pin has moved
        run: |
          sealift lock > "$RUNNER_TEMP/pins"
          git diff --quiet sealift.lock && exit
          # Nodes take a new bundle only if its version has risen.
          sed -i "s/^version:.*/version: $(date -u +%Y.%-m.%-d)/" sealift.yaml
          git -c user.name=sealift -c user.email=sealift@example.com commit -m "Update sealift.lock" sealift.yaml sealift.lock
          git push --force origin HEAD:refs/heads/sealift-update
          if [ -z "$(gh pr list --head sealift-update --json number --jq '.[].number')" ]; then
            gh pr create --head sealift-update --title "Update sealift.lock" --body-file "$RUNNER_TEMP/pins"
          fi
        env:
          GH_TOKEN: ${{ github.token }}
