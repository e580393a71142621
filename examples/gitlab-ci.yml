# For a project that holds sealift.yaml, sealift.lock and release.pub. Save it as .gitlab-ci.yml.
variables:
  SEALIFT_CACHE: .sealift-cache

default:
  image: buildpack-deps:bookworm-scm
  before_script:
    - curl -fsSL --retry 3 -o /tmp/sealift.tar.gz "$SEALIFT_URL"
    - echo "$SEALIFT_SHA256  /tmp/sealift.tar.gz" | sha256sum -c
    - tar -xzf /tmp/sealift.tar.gz -C /usr/local --strip-components 1
  # sealift evicts nothing, so each lock begins a cache of its own.
  cache:
    key: {files: [sealift.lock]}
    paths: [.sealift-cache]

check:
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  script:
    - sealift build --locked --unsigned -o bundle.sealift

build:
  rules:
    - if: $CI_PIPELINE_SOURCE == "push" && $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
  script:
    - sealift build --locked --key "$SEALIFT_KEY_FILE" -o bundle.sealift
    - mkdir -p ~/.docker
    - login=$(printf %s:%s "$CI_REGISTRY_USER" "$CI_REGISTRY_PASSWORD" | base64 -w0)
    - printf '{"auths":{"%s":{"auth":"%s"}}}' "$CI_REGISTRY" "$login" > ~/.docker/config.json
    - sealift push bundle.sealift "$CI_REGISTRY_IMAGE" --trust release.pub

update:
  rules:
    - if: $CI_PIPELINE_SOURCE == "schedule"
  cache: []
  script:
    - sealift lock
    - if git diff --quiet sealift.lock; then exit 0; fi
    # Nodes take a new bundle only if its version has risen.
    - |
      sed -i "s/^version:.*/version: $(date -u +%Y.%-m.%-d)/" sealift.yaml
    - git -c user.name=sealift -c user.email=sealift@example.com commit -m "Update sealift.lock" sealift.yaml sealift.lock
    # The helper keeps the token out of git's arguments.
    - >-
      git -c credential.helper= -c credential.helper='!f() { echo username=sealift; echo "password=$SEALIFT_PUSH_TOKEN"; }; f'
      push --force -o merge_request.create -o merge_request.remove_source_branch
      "$CI_PROJECT_URL.git" HEAD:refs/heads/sealift-update
