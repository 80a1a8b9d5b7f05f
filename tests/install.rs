//! `pintle config`, `pintle doctor` and `pintle completions`.

mod common;

use std::path::Path;
use std::process::Command;

use common::client::Request;
use common::{Broker, failure_of, files, pintle, scratch, serve};
use serde_json::Value;

/// Standard output and standard error of a command that must succeed.
#[track_caller]
fn output_of(command: &mut Command) -> (String, String) {
    let output = command.output().unwrap();
    let [out, error] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(output.status.success(), "{out}{error}");
    (out, error)
}

fn import(directory: &Path, properties: impl AsRef<[u8]>) -> Command {
    std::fs::write(directory.join("broker.conf"), properties).unwrap();
    let mut command = pintle();
    command.current_dir(directory).args(["config", "import", "broker.conf"]);
    command
}

const PROPERTIES: &str = "brokerClusterName=Shop
brokerName=east-1
listenPort=10921
bindAddress=127.0.0.2
brokerIP1=127.0.0.3
storePathRootDir=store/
flushDiskType=ASYNC_FLUSH
fileReservedTime=48
autoCreateTopicEnable=false
cleanFileForciblyEnable=true
";

#[test]
fn an_imported_file_is_served() {
    let directory = scratch();
    output_of(import(directory.path(), PROPERTIES).args(["--output", "pintle.toml"]));
    let mut command = serve(directory.path());
    command.env_remove("PINTLE_DATA_DIR").current_dir(&directory).args(["--config", "pintle.toml"]);
    let banner = Broker::run(&mut command).banner.clone();
    for expected in [
        "as east-1 in Shop",
        "broker       127.0.0.2:",
        "advertised   127.0.0.3:",
        "/store-pintle\n",
        "2days",
        "async",
    ] {
        assert!(banner.contains(expected), "{expected} is not in {banner}");
    }
}

#[test]
fn the_way_that_a_file_was_saved_makes_no_difference() {
    let directory = scratch();
    let expected = toml::toml! {
        cluster_name = "Shop"
        broker_name = "east-1"
        broker_port = 10921
        bind = "127.0.0.2"
        advertise = "127.0.0.3"
        data_dir = "store-pintle"
        flush = "async"
        retention = "48h"
        auto_create_topics = false
        when_full = "drop-oldest"
    };
    for text in [
        PROPERTIES.into(),
        format!("\u{feff}{}", PROPERTIES.replace('\n', "\r\n")),
        PROPERTIES.replace('\n', " \t\n \n\n  ").replace('=', " = "),
        PROPERTIES.replace('=', ":\\\n   ").replace("Shop", "Sh\\u006fp"),
        format!("# why\n! and why\nbrokerName=overridden\n{}", PROPERTIES.trim_end()),
    ] {
        let (settings, _) = output_of(&mut import(directory.path(), &text));
        assert_eq!(settings.parse::<toml::Table>().unwrap(), expected, "{text:?}");
    }
}

#[test]
fn a_path_is_utf_8_and_a_comment_may_be_anything() {
    let properties = [&b"# \xd6\xd0\xce\xc4\n"[..], "storePathRootDir=/srv/数据".as_bytes()].concat();
    assert_eq!(output_of(&mut import(scratch().path(), properties)).0, "data_dir = \"/srv/数据-pintle\"\n");
}

#[test]
fn each_key_is_accounted_for_and_no_secret_is_shown() {
    let lines = [
        ("listenPort=1", "listenPort not needed it is set again below"),
        ("listenPort=2", "listenPort carried over broker_port = 2"),
        ("namesrvAddr=a:1;b:2", "namesrvAddr carried over name_servers = \"a:1;b:2\""),
        ("deleteWhen=04", "deleteWhen not needed messages expire continuously"),
        ("maxMessageSize=4194304", "maxMessageSize not needed"),
        ("transactionCheckMax=5", "transactionCheckMax NOT CARRIED"),
        ("storePathCommitLog=/a,/b", "storePathCommitLog NOT CARRIED"),
        ("aclEnable=true", "aclEnable NOT CARRIED users are not imported"),
        ("bindAddress=0.0.0.0", "bindAddress NOT CARRIED"),
        ("flushDiskTpye=SYNC_FLUSH", "flushDiskTpye unknown"),
        ("initAuthenticationUser={\"username\":\"hush\",", "initAuthenticationUser NOT CARRIED"),
        ("\"hush\":\"hush\"}", "- unknown"),
        ("hush==", "- unknown"),
        ("objectStoreSecretKey=hush", "objectStoreSecretKey unknown"),
        ("\\u001b[2J=1", "- unknown"),
    ];
    let (settings, report) = output_of(&mut import(scratch().path(), lines.map(|line| line.0).join("\n")));
    assert_eq!(settings, "broker_port = 2\nname_servers = \"a:1;b:2\"\n");
    assert!(!report.contains("hush") && !report.contains('\x1b'), "{report}");
    let rows: Vec<_> =
        report.lines().map(|row| row.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    for (number, (_, expected)) in (1..).zip(lines) {
        assert!(rows[number].starts_with(&format!("{number} {expected}")), "{}", rows[number]);
    }
    assert!(rows.iter().any(|row| row.starts_with("- flushDiskType other default")), "{report}");
}

#[test]
fn a_bad_file_makes_none_and_none_is_overwritten() {
    let directory = scratch();
    let output = directory.path().join("pintle.toml");
    for (text, cause) in [
        ("\nlistenPort=70000", "line 2, listenPort"),
        ("fileReservedTime=2d", "not a number of hours"),
        ("fileReservedTime=0", "bad value for retention"),
        ("brokerName=a # the first", "only letters, digits"),
        ("flushDiskType=never", "neither SYNC_FLUSH"),
        ("autoCreateTopicEnable=yes", "neither true nor false"),
        ("namesrvAddr=nowhere", "not a host and a port"),
        ("brokerName=\\u12", "Malformed"),
        ("data_dir = 'ours'", "none of an Apache broker's keys"),
    ] {
        let said = failure_of(import(directory.path(), text).arg("-o").arg(&output));
        assert!(said.contains(cause) && said.contains("broker.conf") && !output.exists(), "{said}");
    }
    std::fs::write(&output, "mine").unwrap();
    assert!(failure_of(import(directory.path(), PROPERTIES).arg("-o").arg(&output)).contains("exists"));
    assert_eq!(std::fs::read_to_string(&output).unwrap(), "mine");
}

#[test]
fn the_reference_in_the_manual_is_current() {
    let (table, _) = output_of(pintle().args(["config", "reference"]));
    assert!(
        include_str!("../docs/configuration.md").contains(&format!("\n\n{table}\n")),
        "replace the table in docs/configuration.md with what `pintle config reference` prints:\n{table}"
    );
}

/// `pintle doctor`, started by a shell after `prelude`.
fn doctor(prelude: &str, data_dir: &Path) -> Command {
    let mut command = Command::new("/bin/sh");
    command.env_clear().env("PINTLE_DATA_DIR", data_dir).arg("-c").arg(format!("{prelude}\nexec \"$@\""));
    command.args(["sh", env!("CARGO_BIN_EXE_pintle"), "doctor", "--json"]);
    command
}

/// Also checks that the exit status agrees with them.
fn findings(command: &mut Command) -> Vec<Value> {
    let output = command.output().unwrap();
    let report: Value = serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
    let findings = report["findings"].as_array().unwrap().clone();
    let is_fit = findings.iter().all(|finding| finding["status"] != "failed");
    assert_eq!((output.status.success(), &report["fit"]), (is_fit, &Value::Bool(is_fit)));
    findings
}

#[test]
fn doctor_times_the_disk_of_a_running_broker_and_leaves_nothing() {
    let data = scratch();
    let broker = Broker::start(data.path(), &[]);
    for directory in [data.path().to_owned(), data.path().join("not/yet")] {
        let findings = findings(&mut doctor("", &directory));
        assert!(findings.iter().all(|finding| finding["status"] != "failed"), "{findings:?}");
        let flush = findings.iter().find(|finding| finding["check"] == "flush latency").unwrap();
        let times = ["p50_us", "p90_us", "p99_us", "max_us"].map(|name| flush[name].as_u64().unwrap());
        assert!(times.is_sorted() && times[3] > 0, "{flush}");
    }
    let is_left =
        |path: &std::path::PathBuf| path.file_name().unwrap().to_str().unwrap().starts_with("doctor");
    assert!(!files(data.path(), "").iter().any(is_left) && !data.path().join("not").exists());
    broker.client().ok(&Request::topic("T", 1));
}

#[test]
fn doctor_names_each_fault() {
    let (data, in_memory) = (scratch(), tempfile::tempdir_in("/dev/shm").unwrap());
    let file = data.path().join("pintle.toml");
    std::fs::write(&file, "tls_key = 'alone.pem'").unwrap();
    for (prelude, directory, flags, expected) in [
        ("ulimit -l 64", data.path(), &[][..], ["locked memory", "failed", "64 KiB"]),
        ("ulimit -l 2048", data.path(), &[], ["locked memory", "warning", "registered buffers"]),
        ("ulimit -n 40", data.path(), &[], ["open files", "failed", "ulimit -n"]),
        ("", in_memory.path(), &[], ["data directory", "failed", "without O_DIRECT"]),
        ("", &file.join("data"), &[], ["data directory", "failed", "cannot write to"]),
        ("", data.path(), &["--disk-reserve", "1000PiB"], ["free space", "failed", "sends are refused"]),
        ("", data.path(), &["--memory", "1MiB"], ["settings", "failed", "raise --memory"]),
        ("", data.path(), &["--config", file.to_str().unwrap()], ["settings", "failed", "give both"]),
    ] {
        let findings = findings(doctor(prelude, directory).args(flags));
        let finding = findings.iter().find(|finding| finding["check"] == expected[0]).unwrap();
        let detail = finding["detail"].as_str().unwrap();
        assert!(finding["status"] == expected[1] && detail.contains(expected[2]), "{finding}");
    }
}

#[test]
fn completions_know_the_commands_and_flags() {
    for shell in ["zsh", "fish"] {
        assert!(output_of(pintle().args(["completions", shell])).0.contains("name-server-port"));
    }
    let (script, _) = output_of(pintle().args(["completions", "bash"]));
    let directory = scratch();
    std::fs::write(directory.path().join("script"), script).unwrap();
    let ask = "source ./script; COMP_WORDS=(pintle serve --flu); COMP_CWORD=2; _pintle pintle --flu serve; \
               echo \"${COMPREPLY[@]}\"";
    assert_eq!(output_of(Command::new("bash").current_dir(&directory).args(["-c", ask])).0, "--flush\n");
}
