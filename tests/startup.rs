//! Settings, and what start-up says when the host is not fit.

mod common;

use std::os::unix::process::CommandExt;
use std::process::Command;

use common::client::{Request, json};
use common::{Broker, Client, failure_of, scratch, serve};
use pintle::remoting::codec::codes::request;
use pintle::runtime::cores::Cpus;

#[track_caller]
fn assert_one_line(command: &mut Command, cause: &str, fix: &str) {
    let said = failure_of(command);
    assert!(said.lines().count() == 1 && said.contains(cause) && said.contains(fix), "{said}");
}

#[test]
fn the_banner_says_where_on_what_and_how_durable() {
    let data = scratch();
    let banner = Broker::start(&data.path().join("new/dir"), &[]).banner.clone();
    let cpus = format!("cpus         {}\n", Cpus::allowed());
    for expected in
        ["as broker-a in DefaultCluster", "name server  127.0.0.1:", &cpus, "new/dir", "flush        sync"]
    {
        assert!(banner.contains(expected), "{banner}");
    }
}

#[test]
fn a_flag_wins_over_a_variable_and_a_variable_over_the_file() {
    let data = scratch();
    let file = data.path().join("pintle.toml");
    let typed =
        "\u{feff}\r\n  Broker-Name = ' from-file '\r\n\r\ncluster_name='file'  # why\r\nflush = 'ASYNC'\r\n";
    std::fs::write(&file, format!("{typed}cpus = [{}]\r\n", Cpus::allowed().as_slice()[0])).unwrap();
    let banner = |variables: &[(&str, &str)], flags: &[&str]| {
        Broker::run(serve(data.path()).env("PINTLE_CONFIG", &file).envs(variables.to_vec()).args(flags))
            .banner
            .clone()
    };
    let from_file = banner(&[], &[]);
    assert!(
        from_file.contains("as from-file in file") && from_file.contains("flush        async"),
        "{from_file}"
    );
    let variables = [("PINTLE_BROKER_NAME", "variable"), ("PINTLE_CLUSTER_NAME", "variable")];
    assert!(banner(&variables, &["--broker-name", "flag"]).contains("as flag in variable"));
}

#[test]
fn a_bad_file_is_refused_with_the_key_that_is_wrong() {
    let data = scratch();
    let file = data.path().join("pintle.toml");
    for (text, cause) in [
        ("brokerName = 'x'", r#"unknown key "brokerName""#),
        ("flush = 'never'", "bad value for flush"),
        ("broker_port = 70000", "bad value for broker_port"),
        ("[memory]\nsize = 1", "memory takes a string"),
        ("data_dir = 'a'\ndata-dir = 'b'", "data_dir is set twice"),
        ("\nflush = sync", "line 2"),
    ] {
        std::fs::write(&file, text).unwrap();
        let said = failure_of(serve(data.path()).arg("--config").arg(&file));
        assert!(said.contains(cause) && said.contains("pintle.toml"), "{said}");
    }
    assert_one_line(serve(data.path()).args(["--memory", "1MiB"]), "too little", "raise --memory");
    assert_one_line(serve(data.path()).args(["--broker-name", "a b"]), r#""a b""#, "--broker-name");
}

#[test]
fn routes_give_the_advertised_address_or_else_the_one_dialled() {
    let advertised = |flags: &[&str]| {
        let data = scratch();
        let broker = Broker::start(data.path(), flags);
        let route =
            Client::connect(broker.name_server).ok(&Request::new(request::ROUTE).with("topic", "TBW102"));
        let address = json(&route)["brokerDatas"][0]["brokerAddrs"]["0"].as_str().unwrap().to_owned();
        address.replace(&format!(":{}", broker.address.port()), ":own")
    };
    assert_eq!(advertised(&["--bind", "127.0.0.2"]), "127.0.0.2:own");
    assert_eq!(advertised(&["--advertise", "127.0.0.9"]), "127.0.0.9:own");
    assert_eq!(advertised(&["--advertise", "localhost:7"]), "127.0.0.1:7");
}

#[test]
fn a_busy_port_and_a_locked_directory_are_named() {
    let (data, other) = (scratch(), scratch());
    let broker = Broker::start(data.path(), &[]);
    assert_one_line(&mut serve(data.path()), "in use by another pintle", "--data-dir");
    let port = broker.address.port().to_string();
    assert_one_line(
        serve(other.path()).args(["--broker-port", &port]),
        &broker.address.to_string(),
        "--broker-port",
    );
    broker.client().ok(&Request::topic("T", 1));
}

#[test]
fn an_unusable_directory_is_named() {
    let data = scratch();
    std::fs::write(data.path().join("file"), "").unwrap();
    assert_one_line(&mut serve(&data.path().join("file/data")), "cannot write to", "--data-dir");
    let in_memory = tempfile::tempdir_in("/dev/shm").unwrap();
    assert_one_line(&mut serve(in_memory.path()), "without O_DIRECT", "ext4 or XFS");
}

#[allow(unsafe_code)]
fn before_exec(command: &mut Command, restrict: impl Fn() -> bool + Send + Sync + 'static) -> &mut Command {
    // SAFETY: the restrictions below make only system calls, which is allowed between fork and exec.
    unsafe {
        command.pre_exec(move || if restrict() { Ok(()) } else { Err(std::io::Error::last_os_error()) })
    }
}

#[test]
fn low_memlock_is_named() {
    use rustix::process::{Resource, Rlimit, setrlimit};
    let lower =
        || setrlimit(Resource::Memlock, Rlimit { current: Some(64 << 10), maximum: Some(64 << 10) }).is_ok();
    assert_one_line(before_exec(&mut serve(scratch().path()), lower), "64 KiB", "ulimit -l");
}

#[test]
#[allow(unsafe_code)]
fn blocked_io_uring_is_named() {
    // What a container runtime does: a seccomp filter that refuses this one system call.
    let block = || {
        let step = |code: u32, skip: u8, k: u32| libc::sock_filter { code: code as u16, jt: 0, jf: skip, k };
        let mut steps = [
            step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
            step(libc::BPF_JMP | libc::BPF_JEQ, 1, libc::SYS_io_uring_setup as u32),
            step(libc::BPF_RET, 0, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32),
            step(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
        ];
        let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
        // SAFETY: the kernel copies the program, which lives until the call returns.
        rustix::thread::set_no_new_privs(true).is_ok()
            && unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program) } == 0
    };
    assert_one_line(before_exec(&mut serve(scratch().path()), block), "io_uring is not available", "seccomp");
}
