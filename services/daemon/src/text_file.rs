//! Small text files that people write by hand.

use std::io::Read;

use anyhow::{anyhow, ensure};
use hostling::Result;

const MAX_BYTES: u64 = 1 << 20;

/// The text, with no byte order mark and with `\n` ending its lines.
pub fn read(source: impl Read) -> Result<String> {
    let mut bytes = Vec::new();
    source.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_BYTES, "it is larger than 1 MiB");
    let refuse = |before: &[u8]| {
        let line = memchr::memchr_iter(b'\n', before).count() + 1;
        anyhow!("line {line} is not UTF-8 text; save the file as UTF-8")
    };
    let text = str::from_utf8(&bytes).map_err(|error| refuse(&bytes[..error.valid_up_to()]))?;
    if let Some(at) = text.find('\0') {
        return Err(refuse(&bytes[..at]));
    }
    let text = text.trim_start_matches('\u{feff}');
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}
