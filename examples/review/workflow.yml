# As .github/workflows/review.yml, with job.toml as .github/review.toml.
name: review
on: pull_request
permissions:
  contents: read
jobs:
  review:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
        with: { fetch-depth: 0, persist-credentials: false }
      - name: Let the sandbox have its user namespaces
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: cargo install --locked flyball-cli
      - name: Review under the rules of the base branch
        env:
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
          BASE: ${{ github.event.pull_request.base.sha }}
          TITLE: ${{ github.event.pull_request.title }}
        run: |
          git show "$BASE:.github/review.toml" > "$RUNNER_TEMP/review.toml"
          git diff "$BASE"...HEAD | flyball run "$RUNNER_TEMP/review.toml" --temporary --set "workspace=$PWD" \
            --input "title=$TITLE" --input-file diff=- \
            --answer "$RUNNER_TEMP/review.json" --summary "$GITHUB_STEP_SUMMARY"
          jq -e .approve "$RUNNER_TEMP/review.json"
