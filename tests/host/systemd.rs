//! Notifications to a socket of the test's own.

use std::os::unix::net::UnixDatagram;

use anyhow::ensure;
use hostling::{CheckOutcome, Host, Result};
use rustix::process::Signal;

use crate::child;
use crate::probe::{Act, Log, ms};
use crate::program::PATIENCE;
use crate::program::Program;

struct Manager {
    socket: UnixDatagram,
    program: Program,
    _folder: tempfile::TempDir,
}

impl Manager {
    fn start(test: &str, watchdog_usec: &str, main: fn() -> Result<()>) -> Self {
        child::become_main_in_child(main);
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("notify");
        let socket = UnixDatagram::bind(&path).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        let variables = [
            ("NOTIFY_SOCKET", path.as_os_str()),
            ("WATCHDOG_USEC", watchdog_usec.as_ref()),
        ];
        Self {
            socket,
            program: child::spawn(test, &variables, main),
            _folder: folder,
        }
    }

    fn next(&self) -> String {
        let mut buffer = [0; 256];
        let length = self.socket.recv(&mut buffer).unwrap();
        String::from_utf8_lossy(&buffer[..length]).into_owned()
    }

    /// Everything that was sent and not yet read, once the program has ended with `code`.
    fn rest(mut self, code: i32) -> Vec<String> {
        assert_eq!(self.program.exit_code(), code);
        let own = UnixDatagram::unbound().unwrap();
        own.send_to_addr(b"end", &self.socket.local_addr().unwrap())
            .unwrap();
        std::iter::repeat_with(|| self.next())
            .take_while(|it| it != "end")
            .collect()
    }
}

#[test]
fn ready_reloading_and_stopping_are_announced() {
    fn main() -> Result<()> {
        let host = Host::new();
        let _watched = host.reloader().watch_with(|_| Ok(()))?;
        Ok(host.run_blocking()?)
    }
    let manager = Manager::start(
        "systemd::ready_reloading_and_stopping_are_announced",
        "",
        main,
    );
    assert_eq!(manager.next(), "READY=1\n");
    manager.program.send(Signal::HUP);
    assert!(manager.next().starts_with("RELOADING=1\nMONOTONIC_USEC="));
    assert_eq!(manager.next(), "READY=1\n");
    manager.program.send(Signal::TERM);
    assert_eq!(manager.rest(0), ["STOPPING=1\n"]);
}

#[test]
fn a_failed_start_is_never_ready() {
    fn main() -> Result<()> {
        let log = Log::new();
        let mut host = Host::new();
        host.add_hosted_service(log.script("a.start", [Act::Fail]).hosted("a"));
        Ok(host.run_blocking()?)
    }
    let manager = Manager::start("systemd::a_failed_start_is_never_ready", "", main);
    assert_eq!(manager.rest(1), ["STOPPING=1\n"]);
}

#[test]
fn the_watchdog_is_fed_only_while_liveness_holds() {
    fn main() -> Result<()> {
        let host = Host::new();
        let probes = std::sync::atomic::AtomicU32::new(0);
        let check = move || {
            let count = probes.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
            println!("probe {count}");
            async move {
                ensure!(count < 3, "wedged");
                Ok(CheckOutcome::healthy())
            }
        };
        host.health().add_check("loop", check).liveness();
        Ok(host.run_blocking()?)
    }
    let test = "systemd::the_watchdog_is_fed_only_while_liveness_holds";
    let mut manager = Manager::start(test, "100000", main);
    let mut fed = 0;
    while fed < 3 {
        fed += u32::from(manager.next() == "WATCHDOG=1\n");
    }
    manager.program.expect("probe 3");
    manager.socket.set_read_timeout(Some(ms(1))).unwrap();
    while manager.socket.recv(&mut [0; 256]).is_ok() {}
    manager.program.expect("probe 6");
    manager.program.send(Signal::KILL);
    manager.socket.set_read_timeout(Some(PATIENCE)).unwrap();
    assert!(!manager.rest(137).contains(&"WATCHDOG=1\n".to_owned()));
}
