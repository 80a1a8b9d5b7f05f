# shellcheck shell=bash disable=SC2154 # The variables are those of the script that sources this.
# Starts and stops the brokers that scripts/interop and scripts/migration test.

# start NAME READY_PATTERN COMMAND...: runs a server until its output has a matching line.
start() {
    local log=$run/$protocol-$1.log ready=$2 deadline=$((SECONDS + 90))
    shift 2
    : >"$log"
    "$@" >>"$log" 2>&1 &
    servers=("$!" "${servers[@]}")
    until grep -q "$ready" "$log"; do
        if ! kill -0 "${servers[0]}" 2>/dev/null || ((SECONDS > deadline)); then
            tail -n 20 "$log" >&2
            die "the server did not start; see $log"
        fi
        sleep 0.1
    done
}

# Stops the servers, last started first, and returns the last non-zero exit status among them.
stop_servers() {
    local pid deadline status=0
    for pid in "${servers[@]}"; do
        kill -TERM "$pid" 2>/dev/null || true
        deadline=$((SECONDS + 30))
        while kill -0 "$pid" 2>/dev/null; do
            ((SECONDS <= deadline)) || kill -KILL "$pid" 2>/dev/null || true
            sleep 0.1
        done
        wait "$pid" || status=$?
    done
    servers=()
    return "$status"
}

# Prints a path that works from any directory, as scenarios also run the binary's admin commands.
pintle_binary() {
    if [[ -n ${PINTLE_BIN:-} ]]; then
        realpath "$(command -v "$PINTLE_BIN")"
    else
        cd "$root" && cargo build --release --locked && realpath "${CARGO_TARGET_DIR:-target}/release/pintle"
    fi
}

# start_pintle FLAG...: sets name_server and grpc.
# shellcheck disable=SC2120 # Not every script has flags to add.
start_pintle() {
    local log=$run/$protocol-pintle.log
    start pintle '^ready$' "$pintle" serve --data-dir "$run/$protocol-data/pintle" --memory 512MiB \
        --name-server-port 0 --broker-port 0 --grpc-port 0 --http-port 0 "$@"
    name_server=$(awk '/^name server / { print $3; exit }' "$log")
    grpc=$(awk '/^grpc / { print $2; exit }' "$log")
    [[ -n $name_server && -n $grpc ]] || die "pintle did not print its addresses; see $log"
}

# Apache cannot pick its own ports. This prints the first of four, below the ephemeral range and clear of its defaults.
free_ports() {
    local port=$((20000 + RANDOM % 2000 * 4))
    while [[ -n $(ss -Htan "sport >= :$port and sport <= :$((port + 3))") ]]; do
        port=$((port + 4))
    done
    echo "$port"
}

# start_apache_name_server PORT: sets name_server.
start_apache_name_server() {
    name_server=127.0.0.1:$1
    "$root/scripts/apache" classpath >/dev/null
    JAVA_OPTS="-Xmx128m -XX:TieredStopAtLevel=1" start namesrv 'boot success' \
        "$root/scripts/apache" namesrv "$run/$protocol-data/namesrv" listenPort="$1"
}

# start_apache_broker broker|proxy PORT SETTING...: it registers with name_server, and also listens two ports lower.
start_apache_broker() {
    # The first two settings keep a slow machine from being "busy".
    JAVA_OPTS="-Xmx512m -XX:TieredStopAtLevel=1" start "$1" 'boot success' \
        "$root/scripts/apache" "$1" "$run/$protocol-data/broker" listenPort="$2" namesrvAddr="$name_server" \
        brokerFastFailureEnable=false osPageCacheBusyTimeOutMills=10000 mappedFileSizeCommitLog=$((128 << 20)) \
        traceTopicEnable=true mappedFileSizeConsumeQueue=200000 "${@:3}"
}

# Sets name_server and grpc.
start_apache() {
    local port part=broker settings=()
    port=$(free_ports)
    grpc=127.0.0.1:$((port + 2))
    if [[ $protocol == grpc ]]; then
        # Only cluster mode serves lite topics. The short periods spare each orphaned transaction a minute's
        # wait, and the long one saves the fifth of a core that flushing the timer wheel takes.
        part=proxy settings=(proxyMode=cluster grpcServerPort=$((port + 2))
            transactionCheckInterval=5000 transactionOpBatchInterval=500
            transactionHeartbeatPeriodSecond=2 timerFlushIntervalMs=60000)
    fi
    start_apache_name_server "$port"
    start_apache_broker "$part" $((port + 3)) "${settings[@]}"
}
