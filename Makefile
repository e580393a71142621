# The targets that start a cluster share one lab, so no two targets run side by side.
.NOTPARALLEL:
.PHONY: build lint test demo scenarios setup bench debian-closures closures-example

SHELL_FILES := .ci/run $(wildcard tools/* tests/lab/*.sh tests/cluster/* tests/packages/* tests/bench/*) tests/lab/lab tests/lab/stand-ins/etcd \
	$(wildcard installer/tests/*/stand-in)
SCENARIOS := $(filter-out %/lib.sh %/upgrade.sh,$(wildcard tests/cluster/*.sh))

# `sealift build` finds the installer beside its own executable. The installer is static, to run on any node.
build:
	cargo build --release --locked -p sealift
	cargo rustc --release --locked -p sealift-node --bin sealift-node -- -C target-feature=+crt-static

lint:
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --locked -- -D warnings
	shellcheck -x $(SHELL_FILES)

# The cluster mostly waits, so the other tests run meanwhile. Their output follows its own.
test: setup lint build
	@failed=; log=$$(mktemp); nice cargo test --workspace --locked >$$log 2>&1 & tests=$$!; \
	trap 'kill $$tests; exit 130' INT TERM; \
	tools/as-root --or-skip tests/cluster/upgrade.sh || failed=upgrade.sh; \
	wait $$tests || failed="$$failed cargo-test"; cat $$log; rm $$log; \
	test -z "$$failed" || { echo "failed: $$failed" >&2; exit 1; }

demo: setup build
	tools/as-root tests/cluster/demo

scenarios: setup build
	@test -n "$(SCENARIOS)" || { echo "tests/cluster has no scenario but upgrade.sh, which 'make test' runs" >&2; exit 1; }
	@failed=; for scenario in $(SCENARIOS); do tools/as-root $$scenario || failed="$$failed $$scenario"; done; \
	test -z "$$failed" || { echo "failed:$$failed" >&2; exit 1; }

closures-example:
	cargo build --release --locked -p sealift-packages --example closures

debian-closures: closures-example
	tools/as-root env DEBIAN_MIRROR="$$DEBIAN_MIRROR" tests/packages/debian.sh

bench: closures-example
	@failed=; for bench in $(wildcard tests/bench/*.sh); do $$bench || failed="$$failed $$bench"; done; \
	test -z "$$failed" || { echo "failed:$$failed" >&2; exit 1; }

setup:
	tools/setup
