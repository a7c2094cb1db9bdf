# Builds every archive and package into dist/, and publishes nothing. See docs/install.md.
#
#   goreleaser release --snapshot --clean
version: 2
project_name: sluice

# The version that the go command gives the same commit: its tag, or else a pseudo-version.
# GoReleaser knows no commit in a repository without a remote.
snapshot:
  version_template: >-
    {{- $tag := trimprefix .Tag "v" -}}
    {{- $time := replace (replace (replace (trimsuffix .CommitDate "Z") "-" "") ":" "") "T" "" -}}
    {{- if eq .FullCommit "none" -}} 0.0.0-unknown
    {{- else if eq (trimsuffix .Summary "-dirty") .Tag -}} {{ $tag }}
    {{- else if eq .Tag "v0.0.0" -}} 0.0.0-{{ $time }}-{{ slice .FullCommit 0 12 }}
    {{- else if .Prerelease -}} {{ $tag }}.0.{{ $time }}-{{ slice .FullCommit 0 12 }}
    {{- else -}} {{ incpatch $tag }}-0.{{ $time }}-{{ slice .FullCommit 0 12 }}
    {{- end -}}
    {{- if .IsGitDirty }}+dirty{{ end -}}

before:
  hooks: [deploy/release/completions]

builds:
  - &build
    id: static
    main: ./cmd/sluice
    binary: sluice
    targets: [linux_amd64, linux_arm64, darwin_amd64, darwin_arm64, windows_amd64, windows_arm64]
    env: [CGO_ENABLED=0]
    flags: [-trimpath]
    # grpcnotrace leaves out gRPC's debug pages, whose templates would keep the linker from dropping unused methods.
    # With the other two, the CUDA build finds hosts and users as the static one does, and shares its compiled packages.
    tags: ['grpcnotrace{{ if eq .Os "linux" }},netgo,osusergo{{ end }}']
    ldflags:
      - -s -w
      - '{{ if ne .FullCommit "none" }}-X {{ .ModulePath }}/internal/host/release.version=v{{ .Version }}{{ end }}'
    mod_timestamp: "{{ .CommitTimestamp }}"
  - <<: *build
    id: cuda
    targets: [linux_amd64, linux_arm64]
    env: [CGO_ENABLED=1]
    tool: deploy/release/go-cuda
    tags: ["grpcnotrace,netgo,osusergo,cuda"]
    skip: '{{ isEnvSet "SKIP_CUDA" }}'

archives:
  - &archive
    id: static
    ids: [static]
    name_template: "sluice_{{ .Version }}_{{ .Os }}_{{ .Arch }}"
    format_overrides: [{goos: windows, formats: [zip]}]
    wrap_in_directory: true
    builds_info: &root {owner: root, group: root, mtime: "{{ .CommitDate }}"}
    files:
      - {src: LICENSE, info: *root}
      - {src: README.md, info: *root}
      - {src: CHANGELOG.md, info: *root}
      - {src: docs, info: *root}
      - {src: deploy/sluice.service, info: *root}
      - {src: deploy/sluice.env, info: *root}
      - {src: deploy/nats.conf, info: *root}
      - {src: .completions/*, dst: completions, info: *root}
  - <<: *archive
    id: cuda
    ids: [cuda]
    name_template: "sluice-cuda_{{ .Version }}_{{ .Os }}_{{ .Arch }}"

nfpms:
  - ids: [static]
    formats: [deb]
    file_name_template: "sluice_{{ .Version }}_{{ .Arch }}"
    maintainer: The Sluice maintainers
    license: Apache-2.0
    section: net
    description: |-
      server for mixture-of-experts language models
      Sluice serves language models, also those larger than memory, through
      OpenAI's and Anthropic's APIs and through NATS.
    recommends: [ca-certificates] # to download models
    mtime: "{{ .CommitDate }}"
    contents:
      - {src: deploy/sluice.service, dst: /usr/lib/systemd/system/sluice.service}
      - {src: deploy/sluice.env, dst: /etc/sluice.env, type: config, file_info: {mode: 0600}}
      - {src: .completions/sluice.bash, dst: /usr/share/bash-completion/completions/sluice}
      - {src: .completions/sluice.zsh, dst: /usr/share/zsh/vendor-completions/_sluice}
      - {src: .completions/sluice.fish, dst: /usr/share/fish/vendor_completions.d/sluice.fish}
      - {src: LICENSE, dst: /usr/share/doc/sluice/copyright}
      - {src: README.md, dst: /usr/share/doc/sluice/README.md}
      - {src: CHANGELOG.md, dst: /usr/share/doc/sluice/CHANGELOG.md}
      - {src: docs/, dst: /usr/share/doc/sluice/docs, type: tree}
      - {src: deploy/nats.conf, dst: /usr/share/doc/sluice/deploy/nats.conf}
    scripts:
      postinstall: deploy/release/deb/postinst
      preremove: deploy/release/deb/prerm
      postremove: deploy/release/deb/postrm

checksum:
  name_template: checksums.txt

changelog: {disable: true}
release: {disable: true}
