name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  tests:
    strategy:
      fail-fast: false
      matrix:
        system: [ubuntu-24.04, windows-2025]
        python: ["3.11", "3.12", "3.13"]
    runs-on: ${{ matrix.system }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
          cache: pip
          cache-dependency-path: installers/pins/*.txt
      - if: runner.os == 'Linux'
        run: .ci/run
      - if: runner.os == 'Windows'
        run: python installers/start.py test

  installers:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: sudo apt-get update && sudo apt-get install --yes nsis
      - run: python installers/build.py windows deb server wheel
      - uses: actions/upload-artifact@v4
        with:
          name: installers
          path: dist/
      - name: Install the .deb, run the demo and remove it
        run: |
          sudo apt-get install --yes ./dist/*.deb
          sdkiln demo
          sudo apt-get remove --yes sdkiln

  windows-installer:
    needs: installers
    runs-on: windows-2025
    timeout-minutes: 30
    steps:
      - uses: actions/download-artifact@v5
        with:
          name: installers
      - name: Install, run the demo and uninstall
        run: |
          $folder = "$env:LOCALAPPDATA\Programs\SD Kiln"
          Start-Process (Get-Item *-setup.exe) /S -Wait
          $demo = Start-Process "$folder\SD Kiln.exe" demo -Wait -PassThru
          if ($demo.ExitCode) { throw "The demo ended with status $($demo.ExitCode)" }
          Start-Process "$folder\Uninstall.exe" /S -Wait
          if (Test-Path $folder) { throw "The uninstaller left $folder" }
          if (-not (Test-Path "$env:LOCALAPPDATA\sdkiln\exports\*\manifest.json")) { throw "The export is gone" }
