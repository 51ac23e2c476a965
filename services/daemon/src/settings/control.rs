//! `[control]`.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use hostling::config::{Config, ConfigError};
use rustix::process::geteuid;
use serde::Deserialize;

/// Where the daemons of one configuration have their sockets.
#[derive(PartialEq)]
pub struct ControlSettings {
    pub folder: PathBuf,
    /// For when `folder` will not do, as on a read-only mount. A chosen folder has none.
    pub fallback: Option<PathBuf>,
}

#[derive(Deserialize)]
struct Section {
    folder: Option<PathBuf>,
}

impl ControlSettings {
    pub fn read(config: &Config) -> Result<Self, ConfigError> {
        let Section { folder } = config.section("control")?;
        // Named for the file, since a folder can hold several that are each a configuration.
        let file = config.files().first().and_then(|file| file.file_stem());
        let default = format!(".hostling-{}", file.unwrap_or_default().display());
        let base = PathBuf::from_iter(config.folder());
        Ok(Self {
            fallback: folder.is_none().then(|| temporary_folder(&base, &default)),
            folder: base.join(folder.unwrap_or(default.into())),
        })
    }
}

/// The same for each spelling of `base`, and for each build, which std's hashers do not promise.
fn temporary_folder(base: &Path, name: &str) -> PathBuf {
    let path = base.canonicalize().unwrap_or(base.into()).join(name);
    let fnv_1a = |hash: u64, byte: &u8| (hash ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3);
    let hash = (path.as_os_str().as_bytes().iter()).fold(0xcbf2_9ce4_8422_2325, fnv_1a);
    std::env::temp_dir().join(format!("hostling-{}-{hash:016x}", geteuid().as_raw()))
}
