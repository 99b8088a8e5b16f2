# Each target installs what it needs first. See docs/development.md.

RELEASE = $(or $(CARGO_TARGET_DIR),$(CURDIR)/target)/release
DEBUG = $(RELEASE)/../debug
BENCH = $(RELEASE)/rewarm-benches --rewarm $(RELEASE)/rewarm
PYTHON = /var/tmp/rewarm-test-peers/python/bin/python -B
AS_ROOT = $(if $(filter 0,$(shell id -u)),,sudo)

# The lab is slow, so `make test` runs there only the modules named `engine`.
ON_KVM = ::engine::

.PHONY: build dist run check test test-full lint fuzz bench setup
.NOTPARALLEL:

build: setup
	cargo build --locked --release --package rewarm
	@echo $(RELEASE)/rewarm

# Rust's own linker, LLD, keeps one of all functions that have the same code, and drops the unused parts of the C++ library.
dist: setup
	cargo rustc --locked --profile dist --package rewarm --bin rewarm -- -C link-arg=-Wl,--icf=all,--exclude-libs=ALL
	@scripts/dist $(RELEASE)/../dist/rewarm dist

run: build
	$(RELEASE)/rewarm run ./examples/redis-counter -- python3 -m pytest -q

setup:
	@scripts/setup

lint: setup
	scripts/lint

check: lint
	scripts/peers
	scripts/suites quick

# The suite runs on qemu first, which leaves its base cached for the lab.
test: lint
	scripts/peers
	scripts/suites all
	scripts/on-kvm contract $(ON_KVM)

test-full: ON_KVM =
test-full: test
	scripts/setup full
	scripts/peers full
	cargo test --locked --workspace --test lab --test images -- --ignored
	scripts/hosts
	scripts/on-kvm sessions
	scripts/on-kvm api e2bs_
	cargo test --locked --workspace --test fleet
	scripts/released
	cargo test --locked --workspace --test upgrade
	scripts/on-kvm fleet --test-threads 1 moving::a_drain spreading::a_store
	REWARM_TEST_DATABASE=postgres cargo test --locked --workspace --test sessions --test api
	cargo test --locked --workspace --test full
	/var/tmp/rewarm-test-peers/actionlint/bin/actionlint
	$(MAKE) dist
	$(AS_ROOT) scripts/try-packages dist

fuzz: setup
	scripts/fuzz

# FIRECRACKER=PATH adds the comparison with Firecracker, and BLOCKDIFF=PATH the one with blockdiff.
# Firecracker's TAP device and the store's loop mounts need root.
bench: setup
	cargo build --locked --release --package rewarm --package rewarm-benches
	$(BENCH) --work $(RELEASE)/bench qemu
	if $(RELEASE)/rewarm --engine kvm doctor >/dev/null; then \
		$(BENCH) --work $(RELEASE)/bench kvm $(FIRECRACKER:%=--firecracker %); \
	else \
		cargo xtask lab -- $(BENCH) --work /lab/tmp --count 30 kvm $(FIRECRACKER:%=--firecracker %); \
	fi
	scripts/peers
	$(PYTHON) benches/api.py --rewarm $(RELEASE)/rewarm --work $(RELEASE)/bench
	$(PYTHON) benches/sandboxes.py --rewarm $(RELEASE)/rewarm --work $(RELEASE)/bench
	$(PYTHON) benches/listing.py --rewarm $(RELEASE)/rewarm --work $(RELEASE)/bench
	$(PYTHON) benches/searching.py --rewarm $(RELEASE)/rewarm --work $(RELEASE)/bench
	$(PYTHON) benches/pay_once.py --rewarm $(RELEASE)/rewarm --work $(RELEASE)/bench
	$(PYTHON) benches/remote_run.py --rewarm $(RELEASE)/rewarm --work $(RELEASE)/bench
	$(PYTHON) benches/agent.py --rewarm $(RELEASE)/rewarm --work $(RELEASE)/bench
	$(PYTHON) benches/builds.py --work $(RELEASE)/bench
	scripts/released
	cargo build --locked --workspace --bin rewarm
	$(PYTHON) benches/against.py --rewarm $(DEBUG)/rewarm --earlier /var/tmp/rewarm-test-peers/rewarm-d2644ae --work $(RELEASE)/bench
	$(PYTHON) benches/clients.py --rewarm $(RELEASE)/rewarm --work $(RELEASE)/bench
	$(BENCH) --work $(RELEASE)/bench fleet
	$(BENCH) --work $(RELEASE)/bench serving
	cargo bench --locked --package rewarm-blockstore --features index --bench overlay
	$(AS_ROOT) $(BENCH) --work $(RELEASE)/bench store $(BLOCKDIFF:%=--blockdiff %)
	$(AS_ROOT) rm -rf $(RELEASE)/bench
