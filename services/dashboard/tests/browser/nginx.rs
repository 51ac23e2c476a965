//! A real nginx in front of a dashboard.

use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::process::{Child, Command};

use hostling::Result;
use rustix::process::{Pid, Signal, geteuid, kill_process};
use tempfile::TempDir;

use crate::support::listener;

pub const LOGIN: &str = "ops:open-sesame";

/// It asks for a password of its own, strips `/ops`, and passes `Host` on without its port.
pub struct Nginx {
    pub port: u16,
    process: Child,
    _folder: TempDir,
}

impl Nginx {
    pub fn start(upstream: SocketAddr, has_tls: bool) -> Result<Self> {
        let (folder, (socket, address)) = (tempfile::tempdir()?, listener());
        let mut tls = "";
        if has_tls {
            let made = Command::new("openssl")
                .args("req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes".split(' '))
                .args("-subj /CN=ops.test -keyout key.pem -out cert.pem".split(' '))
                .current_dir(&folder)
                .output()?;
            assert!(made.status.success(), "{made:?}");
            tls = "ssl; ssl_certificate cert.pem; ssl_certificate_key key.pem";
        }
        let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"];
        let temporary = temporary.map(|kind| format!("{kind}_temp_path {kind};"));
        // Or its worker would become a user who cannot read this folder.
        let user = if geteuid().is_root() {
            "user root;"
        } else {
            ""
        };
        let config = format!(
            "daemon off; {user} pid pid; events {{}}
            http {{
                access_log off; {}
                server {{
                    listen {address} {tls};
                    auth_basic operators;
                    auth_basic_user_file passwords;
                    location /ops {{
                        rewrite ^/ops/?(.*)$ /$1 break;
                        proxy_pass http://{upstream};
                        proxy_set_header Host $host;
                    }}
                }}
            }}",
            temporary.concat()
        );
        let write = |name, text| std::fs::write(folder.path().join(name), text);
        write("nginx.conf", config)?;
        write("passwords", LOGIN.replace(':', ":{PLAIN}"))?;
        // It takes over the socket that `NGINX` names, so no other test can take the port first.
        socket.set_nonblocking(true)?;
        let process = Command::new("nginx")
            .env("PATH", std::env::var("PATH")? + ":/usr/sbin")
            .env("NGINX", "0;")
            .stdin(OwnedFd::from(socket))
            .args(["-e", "errors.log", "-c", "nginx.conf", "-p"])
            .arg(folder.path())
            .spawn()
            .expect("nginx is neither on PATH nor in /usr/sbin");
        Ok(Self {
            port: address.port(),
            process,
            _folder: folder,
        })
    }
}

impl Drop for Nginx {
    fn drop(&mut self) {
        // It then stops its worker, which a kill would leave behind.
        _ = kill_process(Pid::from_child(&self.process), Signal::TERM);
        _ = self.process.wait();
    }
}
