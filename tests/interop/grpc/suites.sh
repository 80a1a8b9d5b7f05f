# shellcheck shell=bash disable=SC2154 # The variables are those of scripts/interop.
# The gRPC suites of scripts/interop. grpc_tests maps each language asked for to its test, or to nothing for all.

grpc_sources=$root/tests/interop/grpc
grpc_python=$root/target/interop/grpc-python
grpc_cargo=(cargo test --quiet --locked --manifest-path "$grpc_sources/rust/Cargo.toml"
    --target-dir "$root/target/interop/grpc-rust" --test scenarios)

# Comes before any scenario, as a compiler would take the time that they measure.
install_grpc_clients() {
    if [[ -v grpc_tests[python] ]] && ! cmp -s {"$grpc_sources/python","$grpc_python"}/requirements.txt; then
        python3 -m venv --clear "$grpc_python"
        "$grpc_python/bin/pip" install --quiet --disable-pip-version-check -r "$grpc_sources/python/requirements.txt"
        cp "$grpc_sources/python/requirements.txt" "$grpc_python"
    fi
    if [[ -v grpc_tests[node] ]] && ! cmp -s "$grpc_sources"/node/{,node_modules/}package-lock.json; then
        npm --prefix "$grpc_sources/node" ci --ignore-scripts --no-audit --no-fund --loglevel error
        cp "$grpc_sources"/node/{,node_modules/}package-lock.json
    fi
    [[ ! -v grpc_tests[rust] ]] || "${grpc_cargo[@]}" --no-run
}

# run_and_tally LABEL PASSED FAILED COMMAND...: counts the lines of its output that match the two patterns.
run_and_tally() {
    local label=$1 good=$2 bad=$3 log=$INTEROP_OUTPUT/tests.log status=0
    timeout 300 "${@:4}" >"$log" 2>&1 || status=$?
    if grep -E "$bad" "$log"; then
        echo "  see $log"
    elif ((status != 0)); then
        tail -n 20 "$log"
        fail "$label exited with status $status; see $log"
    fi
    tally "$label" "$(grep -cE "$good|$bad" "$log")" "$(grep -cE "$bad" "$log")"
}

run_grpc_java() {
    maven grpc/java "$INTEROP_OUTPUT" ${1:+"-Dtest=*#$1"} || return 0
    tally_reports grpc-java "$INTEROP_OUTPUT/reports"
}

# These two clients write their logs under HOME.
run_grpc_python() {
    HOME=$INTEROP_OUTPUT run_and_tally grpc-python '^ok ' '^not ok ' \
        "$grpc_python/bin/python" -B "$grpc_sources/python/run.py" "$1"
}

run_grpc_node() {
    HOME=$INTEROP_OUTPUT run_and_tally grpc-node '^ +ok ' '^ +not ok ' \
        node --test-reporter tap "$grpc_sources/node/scenarios.js" "$1"
}

run_grpc_rust() {
    local skip=()
    [[ $broker == pintle ]] || skip=(--skip pintle_only)
    run_and_tally grpc-rust '^test .* ok$' '^test .* FAILED$' \
        "${grpc_cargo[@]}" -- --format pretty --test-threads 32 "${skip[@]}" "$1"
}

# run_grpc_job LANGUAGE: runs in a process of its own, so it leaves its counts in a file.
run_grpc_job() {
    local passed=0 failed=0 python
    # Every scenario runs stage, and a version manager's shim would start Python slowly.
    python=$(python3 -c 'import sys; print(sys.executable)')
    export PATH=$grpc_sources:${python%/*}:$PATH INTEROP_OUTPUT=$run/grpc-$1 INTEROP_GRPC=$grpc \
        INTEROP_NAME_SERVER=$name_server INTEROP_BROKER=$broker INTEROP_PINTLE=$pintle
    mkdir "$INTEROP_OUTPUT"
    "run_grpc_$1" "${grpc_tests[$1]}"
    echo "$passed $failed" >"$INTEROP_OUTPUT/counts"
}

# The suites mostly wait, so they run side by side.
run_grpc() {
    local language good bad jobs=()
    for language in "${!grpc_tests[@]}"; do
        run_grpc_job "$language" &
        jobs+=("$!")
    done
    wait "${jobs[@]}" || true
    for language in "${!grpc_tests[@]}"; do
        read -r good bad <"$run/grpc-$language/counts" || die "grpc-$language did not finish"
        passed=$((passed + good)) failed=$((failed + bad))
    done
}
