//! What the unit's `Type=notify` relies on.

use std::os::unix::net::UnixDatagram;

use crate::harness::{BINARY, Site};

#[test]
fn the_daemon_announces_readiness_and_its_commands_cannot() {
    let site = Site::new("jobs.a = { command = 'echo socket=[$NOTIFY_SOCKET]', after = '0s' }");
    let socket = UnixDatagram::bind(site.path("notify")).unwrap();
    socket.set_nonblocking(true).unwrap();
    let daemon = site.start_with(
        site.command(BINARY)
            .env("NOTIFY_SOCKET", site.path("notify")),
    );
    let mut message = [0; 64];
    site.wait_until("a notification", || socket.recv(&mut message).is_ok());
    assert!(message.starts_with(b"READY=1"));
    daemon.wait_for("socket=[]");
}
