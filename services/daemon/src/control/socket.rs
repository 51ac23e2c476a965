//! A daemon's socket, and the lock that makes it that daemon's.
//!
//! Each daemon takes the lowest number whose lock is free. The system frees a lock however its
//! holder ends, so a socket that a crash has left is replaced, and one in use never is.

use std::fs::{self, DirBuilder, File, Metadata, Permissions, TryLockError};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use hostling::Result;
use rustix::process::geteuid;

use super::protocol::store_variables;

pub const EXTENSION: &str = "sock";

/// Whether no other user can put a socket in this folder.
fn is_private(folder: &Metadata) -> bool {
    folder.is_dir() && folder.uid() == geteuid().as_raw() && folder.mode() & 0o022 == 0
}

/// Whether the name holds anything but a private folder. Where all may write, even a link to one
/// can be another user's.
pub fn is_foreign(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|it| !is_private(&it))
}

/// Dropping it removes the socket and frees the number.
pub struct Slot {
    /// From 1.
    pub number: u32,
    socket: PathBuf,
    _lock: File,
}

impl Slot {
    pub fn take(folder: &Path) -> Result<Self> {
        Self::first_free(folder).with_context(|| format!("cannot use {}", folder.display()))
    }

    fn first_free(folder: &Path) -> Result<Self> {
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(folder)?;
        ensure!(
            is_private(&folder.metadata()?),
            "it must belong to the daemon's user, and be writable by no other"
        );
        // Each profile is a configuration of its own.
        let profile = store_variables().remove("HOSTLING_ENV");
        let prefix = profile
            .map(|name| name.replace('/', "-") + "-")
            .unwrap_or_default();
        let mut options = File::options();
        options.create(true).append(true).mode(0o600);
        let mut number = 1;
        loop {
            let lock = options.open(folder.join(format!("{prefix}{number}.lock")))?;
            match lock.try_lock() {
                Err(TryLockError::WouldBlock) => number += 1,
                Err(TryLockError::Error(error)) => return Err(error.into()),
                Ok(()) => {
                    return Ok(Self {
                        number,
                        socket: folder.join(format!("{prefix}{number}.{EXTENSION}")),
                        _lock: lock,
                    });
                }
            }
        }
    }

    pub fn listen(&self) -> Result<UnixListener> {
        let _ = fs::remove_file(&self.socket);
        let listening = UnixListener::bind(&self.socket).and_then(|listener| {
            fs::set_permissions(&self.socket, Permissions::from_mode(0o600))?;
            listener.set_nonblocking(true)?;
            Ok(listener)
        });
        listening.with_context(|| format!("cannot listen on {}", self.socket.display()))
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.socket);
    }
}
