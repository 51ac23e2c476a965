//! Runs the binary in a throw-away folder.

use std::fs::{self, File};
use std::io::{PipeReader, Read, Write};
use std::net::TcpStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};

pub const BINARY: &str = env!("CARGO_BIN_EXE_hostling");
pub const TOKEN: &str = "a-token-that-is-long-enough";
/// Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(90);

/// A working folder with `config/default.toml`.
pub struct Site(tempfile::TempDir);

pub struct Finished {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Site {
    pub fn empty() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn new(config: &str) -> Self {
        let site = Self::empty();
        fs::create_dir(site.path("config")).unwrap();
        site.configure(config);
        site
    }

    pub fn configure(&self, config: &str) {
        self.write("config/default.toml", config);
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::write(self.path(name), text).unwrap();
    }

    /// Empty if the file is missing.
    pub fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path(name)).unwrap_or_default()).into_owned()
    }

    pub fn lines(&self, name: &str) -> Vec<String> {
        self.read(name).lines().map(str::to_owned).collect()
    }

    /// `program` in this folder, with none of the test's own settings in its environment.
    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.0.path()).env_clear();
        command.env("PATH", std::env::var_os("PATH").unwrap());
        command.env("TMPDIR", self.0.path());
        command.env("TZ", "UTC").stdin(Stdio::null());
        command
    }

    pub fn hostling(&self, arguments: &[&str]) -> Finished {
        finish(self.command(BINARY).args(arguments))
    }

    /// What `hostling status` says of the first daemon's service of that name.
    #[track_caller]
    pub fn service(&self, name: &str) -> serde_json::Value {
        let status = self.hostling(&["status", "--json"]).json();
        let mut services = status["daemons"][0]["services"].as_array().unwrap().iter();
        services.find(|it| it["name"] == name).unwrap().clone()
    }

    /// Each line of the file `alerts`, once there are `count`.
    #[track_caller]
    pub fn alerts(&self, count: usize) -> Vec<serde_json::Value> {
        let lines = self.wait_for_lines("alerts", count);
        Vec::from_iter(lines.iter().map(|line| serde_json::from_str(line).unwrap()))
    }

    /// Starts the daemon, and waits until it has.
    #[track_caller]
    pub fn started(&self) -> Daemon<'_> {
        let daemon = self.start();
        daemon.wait_for("host started");
        daemon
    }

    pub fn start(&self) -> Daemon<'_> {
        self.start_with(&mut self.command(BINARY))
    }

    /// Starts `command` as a terminal starts a foreground job: leading a process group.
    pub fn start_with(&self, command: &mut Command) -> Daemon<'_> {
        let log = File::create(self.path("log")).unwrap();
        let child = command.process_group(0).stderr(log).spawn().unwrap();
        Daemon { site: self, child }
    }

    /// Starts the daemon with its log in a pipe, which is read only if the test does so.
    pub fn start_with_log_pipe(&self) -> (Daemon<'_>, PipeReader) {
        let (reader, writer) = std::io::pipe().unwrap();
        let child = self.command(BINARY).stderr(writer).spawn().unwrap();
        (Daemon { site: self, child }, reader)
    }

    #[track_caller]
    pub fn wait_until(&self, what: &str, mut holds: impl FnMut() -> bool) {
        let start = Instant::now();
        while !holds() {
            let is_late = start.elapsed() > PATIENCE;
            assert!(!is_late, "never saw {what}. Log:\n{}", self.read("log"));
            std::thread::sleep(Duration::from_millis(15));
        }
    }

    #[track_caller]
    pub fn wait_for_lines(&self, name: &str, count: usize) -> Vec<String> {
        let what = format!("{count} lines in {name}");
        self.wait_until(&what, || self.read(name).matches('\n').count() >= count);
        self.lines(name)
    }

    /// The process whose id a command has written, or is about to write, to the file `name`.
    #[track_caller]
    pub fn process(&self, name: &str) -> Process {
        Process(self.wait_for_lines(name, 1)[0].parse().unwrap())
    }

    #[track_caller]
    pub fn wait_for_end(&self, process: Process) {
        self.wait_until("the process end", || !process.is_alive());
    }
}

pub fn finish(command: &mut Command) -> Finished {
    let output = command.output().unwrap();
    Finished {
        code: output.status.code(),
        stdout: String::from_utf8(output.stdout).unwrap(),
        stderr: String::from_utf8(output.stderr).unwrap(),
    }
}

impl Finished {
    #[track_caller]
    pub fn success(self) -> String {
        assert_eq!(self.code, Some(0), "{}", self.stderr);
        self.stdout
    }

    #[track_caller]
    pub fn json(self) -> serde_json::Value {
        serde_json::from_str(&self.success()).unwrap()
    }

    #[track_caller]
    pub fn failure(self, code: i32) -> String {
        assert_eq!(self.code, Some(code), "{}{}", self.stdout, self.stderr);
        self.stderr
    }
}

pub struct Daemon<'a> {
    site: &'a Site,
    child: Child,
}

impl Daemon<'_> {
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn log(&self) -> String {
        self.site.read("log")
    }

    #[track_caller]
    pub fn wait_for(&self, text: &str) {
        self.wait_for_count(text, 1);
    }

    #[track_caller]
    pub fn wait_for_count(&self, text: &str, count: usize) {
        let holds = || self.log().matches(text).count() >= count;
        self.site.wait_until(&format!("{text:?} x{count}"), holds);
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    #[track_caller]
    pub fn reload(&self, config: &str) {
        let done = self.log().matches("jobs are up to date").count();
        self.site.configure(config);
        self.signal(Signal::HUP);
        self.wait_for_count("jobs are up to date", done + 1);
    }

    /// A terminal sends it to the whole foreground group.
    pub fn press_ctrl_c(&self) {
        kill_process_group(Pid::from_child(&self.child), Signal::INT).unwrap();
    }

    #[track_caller]
    pub fn exit_code(&mut self) -> Option<i32> {
        let has_exited = || self.child.try_wait().unwrap().is_some();
        self.site.wait_until("the daemon exit", has_exited);
        self.child.wait().unwrap().code()
    }

    /// Stops it, requires a clean exit, and gives the log.
    #[track_caller]
    pub fn stop(mut self) -> String {
        self.wait_for("host started");
        self.signal(Signal::TERM);
        assert_eq!(self.exit_code(), Some(0), "{}", self.log());
        self.log()
    }
}

impl Drop for Daemon<'_> {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[derive(Clone, Copy)]
pub struct Process(pub i32);

impl Process {
    /// A zombie is not alive: whether anyone reaps an orphan depends on the machine.
    pub fn is_alive(self) -> bool {
        let arguments = ["-o", "stat=", "-p", &self.0.to_string()];
        let state = match fs::read_to_string(format!("/proc/{}/stat", self.0)) {
            Ok(stat) => stat.rsplit(')').next().unwrap().to_owned(),
            Err(_) if cfg!(target_os = "linux") => String::new(),
            Err(_) => finish(Command::new("ps").args(arguments)).stdout,
        };
        !state.trim().is_empty() && !state.trim().starts_with('Z')
    }
}

/// The shell text that waits until the test creates the file `name`.
pub fn until_exists(name: &str) -> String {
    // It also ends once the folder is gone, so a failed test leaves no process behind.
    format!("while [ ! -e {name} ] && [ -e config ]; do sleep 0.02; done")
}

/// The response to a request of the dashboard whose address is in `log`.
pub fn request(log: &str, path: &str, token: &str) -> String {
    let (_, rest) = log.split_once("http://").unwrap();
    let (address, _) = rest.split_once('/').unwrap();
    let mut stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    let headers = format!("Host: {address}\r\nAuthorization: Bearer {token}\r\n");
    write!(stream, "GET {path} HTTP/1.0\r\n{headers}\r\n").unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).unwrap();
    response
}

pub fn postgres() -> String {
    std::env::var("HOSTLING_TEST_POSTGRES").expect("scripts/test sets this")
}

pub fn shipped(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../../config")
        .join(name)
}

#[track_caller]
pub fn assert_in_order(text: &str, parts: &[&str]) {
    let mut rest = text;
    for part in parts {
        let found = rest.split_once(part);
        rest = found
            .unwrap_or_else(|| panic!("no {part:?} in its turn:\n{text}"))
            .1;
    }
}
