# As .github/workflows/review.yml, with job.toml as .github/review.toml.
# Set two repository variables: FLYBALL_GIT, the address of your copy of Flyball, and FLYBALL_REV, a commit of it.
name: review
on: pull_request
permissions:
  contents: read
jobs:
  review:
    runs-on: ubuntu-24.04
    # A pull request from a fork, or from Dependabot, gets an empty key.
    env:
      HAS_KEY: ${{ secrets.ANTHROPIC_API_KEY != '' }}
    steps:
      - name: Say that there is no review
        if: env.HAS_KEY != 'true'
        run: echo "This change was not reviewed, because its run has no key for the model." | tee -a "$GITHUB_STEP_SUMMARY"
      # Before the checkout, whose Cargo settings could change what is built.
      - name: Install Flyball
        if: env.HAS_KEY == 'true'
        env:
          FLYBALL_GIT: ${{ vars.FLYBALL_GIT }}
          FLYBALL_REV: ${{ vars.FLYBALL_REV }}
        run: |
          rustup toolchain install 1.95.0 --profile minimal
          cargo +1.95.0 install --locked --git "${FLYBALL_GIT:?}" --rev "${FLYBALL_REV:?}" flyball-cli
      - uses: actions/checkout@v4
        with: { fetch-depth: 0, persist-credentials: false }
      - name: Let the sandbox have its user namespaces
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - name: Review under the rules of the base branch
        if: env.HAS_KEY == 'true'
        env:
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
          BASE: ${{ github.event.pull_request.base.sha }}
          TITLE: ${{ github.event.pull_request.title }}
        # The branch's own `.gitattributes` could call its files binary, and so hide their changes.
        run: |
          git show "$BASE:.github/review.toml" > "$RUNNER_TEMP/review.toml"
          git --attr-source="$BASE" diff "$BASE"...HEAD > "$RUNNER_TEMP/diff"
          flyball run "$RUNNER_TEMP/review.toml" --temporary --set "workspace=$PWD" \
            --input "title=$TITLE" --input-file "diff=$RUNNER_TEMP/diff" \
            --answer "$RUNNER_TEMP/review.json" --summary "$GITHUB_STEP_SUMMARY"
          jq -e .approve "$RUNNER_TEMP/review.json"
