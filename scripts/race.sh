# shellcheck shell=bash
# How the tests are compiled. Sourced by scripts/test, and by .ci/run so that the
# linter finds the same packages in the build cache.

# Generated code from others is compiled without the race detector's checks, which
# would make SQLite ten times slower. No test binary keeps debug tables anyway.
race=(-race -tags=servers -gcflags=all=-dwarf=false)
for generated in modernc.org/sqlite/lib modernc.org/libc/...; do
	race+=("-gcflags=$generated=-race=false -dwarf=false")
done
# These come with the frameworks and are huge and hardly run, so not worth optimising.
for generated in github.com/chromedp/cdproto/... github.com/ugorji/go/codec github.com/molecule-man/go-brrr/... \
	github.com/quic-go/... go.mongodb.org/... github.com/goccy/... google.golang.org/protobuf/...; do
	race+=("-gcflags=$generated=-race=false -dwarf=false -N -l")
done

# join_modules DIR makes DIR a workspace of every module. One go command there keeps
# the processors busy, where one for each module would wait for its slowest test.
join_modules() {
	local module modules=()
	for module in $("$root/scripts/modules"); do modules+=("$root/$module"); done
	mkdir -p "$1"
	cat "$root"/*/go.work.sum >"$1/go.work.sum"
	(cd "$1" && GOWORK=$1/go.work go work init "${modules[@]}")
}

# compile_ahead DIR fills the build cache while the servers are installed, and sets
# $compiling to the job. The tests build the command too, without cgo.
compile_ahead() {
	set -m
	(
		export GOGC=400 # Trades the compiler's memory for time.
		go list -C "$1" "${race[@]}" -export -deps -test work
		CGO_ENABLED=0 go list -C "$root" -export ./cmd/writegate
	) </dev/null >/dev/null 2>&1 &
	set +m
	compiling=$!
}

stop_compiling() { [[ -z ${compiling:-} ]] || kill -- "-$compiling" 2>/dev/null || true; }
