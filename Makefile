TICKMESH := $(or $(CARGO_TARGET_DIR),target)/release/tickmesh

.PHONY: help release demo play play-quest mesh-demo mesh-drill test bench soak fuzz deb check-dpdk rehearse
.PHONY: demo-browser check-windows check-csharp check-browser check-godot

help: ## List these targets
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' Makefile | expand -t 15

release: ## Install missing packages, and build target/release/tickmesh
	@scripts/setup.sh
	cargo build --release

demo: ## Play 300 bots against two workers over DPDK rings for 30 s, with a live page. Needs no NIC or hugepages
	@scripts/setup.sh
	cargo build --release --package tickmesh --no-default-features --features demo
	$(TICKMESH)-demo bench --io dpdk --workers 2 --workload arena --players 300 --warm-up 1 --duration 30 --admin 0

demo-browser: ## Play quest in a browser among 1,000 bots. It prints the link
	scripts/demo-browser.sh

play: ## Play the arena in a window, with any options in ARGS
	@scripts/setup.sh play
	cargo run --release --package tickmesh-play --bin arena-play -- $(ARGS)

play-quest: ## Play the quest game in a window, with any options in ARGS
	@scripts/setup.sh play
	cargo run --release --package tickmesh-play --bin quest-play -- $(ARGS)

mesh-demo: release ## Play 300 bots on three nodes and an etcd, on loopback, and kill one node. It prints the live page
	@scripts/setup.sh mesh
	scripts/mesh-demo.sh

mesh-drill: release ## As root: put a mesh in network namespaces through a crash, a cut and a drain, and time them
	@scripts/setup.sh test
	scripts/mesh-drill.sh

test: ## Install what the tests need, and run them. Those that need root say so when they are skipped
	@scripts/setup.sh test
	cargo nextest run
	cargo test --test game_api
	cargo test --doc

bench: release ## Run the benchmarks, with any options in ARGS
	python3 scripts/bench.py --binary $(TICKMESH) $(ARGS)

soak: release ## Run 1,000 seeds of the simulator under its checkers, with any options in ARGS
	python3 scripts/soak.py --binary $(TICKMESH) $(ARGS)
	TICKMESH_SEEDS=$${TICKMESH_SEEDS:-0..1000} cargo test --test world goods_are_conserved
	TICKMESH_SEEDS=$${TICKMESH_SEEDS:-0..100} cargo test --test quest retried_purchases

fuzz: ## Fuzz each parser for three minutes, or as ARGS='SECONDS TARGET...' says
	@scripts/setup.sh
	scripts/fuzz.sh $(ARGS)

deb: release ## Pack the server for this release of Debian or Ubuntu
	@scripts/setup.sh deb
	scripts/deb.sh

check-dpdk: ## As root: run the device tests on the DPDK of Debian 13, or of the release in SUITE
	@scripts/setup.sh ci
	scripts/check-dpdk.sh $(or $(SUITE),trixie)

check-windows: ## Play the C library and the server under wine, and lint for macOS
	scripts/platforms/windows.sh

check-csharp: ## Generate C# packages, and play them on .NET
	scripts/platforms/csharp.sh

check-browser: ## Generate npm packages, and play them and the demo in Chromium
	scripts/platforms/browser.sh
	scripts/platforms/demo.sh

check-godot: ## Build the Godot extension, and play it headless
	scripts/platforms/godot.sh

rehearse: release ## As root: deploy the package on an emulated machine with PCI NICs, and play on it
	@scripts/setup.sh rehearse
	scripts/rehearse.sh
